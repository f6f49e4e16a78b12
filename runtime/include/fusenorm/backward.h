/* fusenorm's C ABI for the gradients of LayerNorm and RMSNorm. Compiles as C11 and as C++, and is
 * part of fusenorm::kernels. What fusenorm.h says of threads, failures, structs and the stack holds
 * here. No call allocates. */

#ifndef FUSENORM_BACKWARD_H_
#define FUSENORM_BACKWARD_H_

#include "fusenorm/fusenorm.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FUSENORM_BACKWARD_INIT
#define FUSENORM_BACKWARD_INIT static inline /* As FUSENORM_INIT. */
#endif

/* One call, for a forward pass of y = z * (weight + weight_offset) + bias, where z is x normalized.
 * It computes the rows' statistics again, so the forward pass need save nothing but x. With
 * g = dy * (weight + weight_offset), and r the row's 1 / sqrt(variance + eps):
 *
 *   dx      = r * (g - mean(g) - z * mean(g * z)) + dsum    RMSNorm has no mean(g)
 *   dweight = the sum over rows of dy * z
 *   dbias   = the sum over rows of dy
 *
 * After a residual add, x is the stored sum, and dx is the gradient of both its addends. No bit
 * depends on the threads, nor on whether the target is AVX2, AVX-512 or NEON. dx may replace x, dy
 * or dsum: the same data, stride and element size. No output shares a byte with anything else. */
typedef struct fusenorm_backward_args {
  size_t size;         /* sizeof(fusenorm_backward_args). */
  fusenorm_kind kind;  /* FUSENORM_LAYER_NORM or FUSENORM_RMS_NORM. */
  float eps;           /* As in the forward pass. */
  size_t rows;         /* With 0, dweight and dbias are zeros. */
  size_t cols;         /* With 0 a call does nothing. */
  float weight_offset; /* As in the forward pass. */

  fusenorm_input x;      /* [rows, cols], required. */
  fusenorm_input weight; /* [cols]; absent means 1. */
  fusenorm_input dy;     /* [rows, cols], required: the gradient of y. */
  fusenorm_input dsum;   /* [rows, cols]: the gradient that x has from elsewhere; absent means 0. */

  /* Each is absent if it is not wanted, and is overwritten, not added to. */
  fusenorm_output dx;      /* [rows, cols]. */
  fusenorm_output dweight; /* [cols]. */
  fusenorm_output dbias;   /* [cols]. */

  void* scratch;        /* For dweight and dbias; aligned to 4. */
  size_t scratch_bytes; /* At least fusenorm_backward_scratch_bytes. */
} fusenorm_backward_args;

FUSENORM_BACKWARD_INIT fusenorm_backward_args fusenorm_backward_args_init(fusenorm_kind kind,
                                                                          size_t rows, size_t cols,
                                                                          float eps) {
  fusenorm_backward_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.kind = kind;
  args.eps = eps;
  args.rows = rows;
  args.cols = cols;
  return args;
}

/* About a float for each column and 16 rows, for each of dweight and dbias that is given. */
FUSENORM_API fusenorm_status fusenorm_backward_scratch_bytes(const fusenorm_backward_args* args,
                                                             size_t* bytes);

/* Runs the call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run_backward(const fusenorm_backward_args* args,
                                                   fusenorm_pool* pool);

/* Runs share `index` of `count` of the rows, for threads that the host already has running. dx is
 * complete when every index in [0, count) has returned. */
FUSENORM_API fusenorm_status fusenorm_run_backward_shard(const fusenorm_backward_args* args,
                                                         size_t index, size_t count);

/* This follows for every index, with the same args, once all of the above have returned. It writes
 * its share of dweight and dbias. */
FUSENORM_API fusenorm_status fusenorm_finish_backward_shard(const fusenorm_backward_args* args,
                                                            size_t index, size_t count);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_BACKWARD_H_ */
