/* fusenorm's C ABI for the RMSNorm of each head, fused with the rotary embedding. Compiles as C11
 * and as C++, and is part of fusenorm::kernels. What fusenorm.h says of threads, failures, structs
 * and the stack holds here. No call allocates. */

#ifndef FUSENORM_ROPE_H_
#define FUSENORM_ROPE_H_

#include "fusenorm/fusenorm.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FUSENORM_ROPE_INIT
#define FUSENORM_ROPE_INIT static inline /* As FUSENORM_INIT. */
#endif

/* One call. For each head of each token, in float32:
 *
 *   n = x / sqrt(mean(x^2) + eps) * (weight + weight_offset)
 *   (a, b) becomes (a * cos - b * sin, b * cos + a * sin), for each of n's first `pairs` pairs
 *
 * y is that, rounded once. It may replace x, with the same data and stride, as within a fused QKV
 * row. Otherwise it shares no byte with another operand. */
typedef struct fusenorm_rope_args {
  size_t size;     /* sizeof(fusenorm_rope_args). */
  size_t tokens;   /* If this, heads or head_dim is 0, a call does nothing. */
  size_t heads;    /* In a row. */
  size_t head_dim; /* Width of a head. */
  size_t pairs;    /* At most head_dim / 2; 0 means that. The values after them do not rotate. */
  int interleaved; /* Pair i is values 2i and 2i + 1 if nonzero, and otherwise i and pairs + i. */
  int no_norm;     /* Nonzero only rotates: n is x, and there is no weight. */
  float eps;       /* Finite and not negative. */
  float weight_offset; /* As in fusenorm_args. */

  fusenorm_input x;      /* [tokens, heads * head_dim], required. */
  fusenorm_input weight; /* [head_dim]; absent means 1. */
  fusenorm_input cos;    /* [tokens, pairs], required. */
  fusenorm_input sin;    /* [tokens, pairs], required. */
  fusenorm_output y;     /* Like x, and of its type; required. */
} fusenorm_rope_args;

FUSENORM_ROPE_INIT fusenorm_rope_args fusenorm_rope_args_init(size_t tokens, size_t heads,
                                                              size_t head_dim, float eps) {
  fusenorm_rope_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.tokens = tokens;
  args.heads = heads;
  args.head_dim = head_dim;
  args.eps = eps;
  return args;
}

/* Runs the call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run_rope(const fusenorm_rope_args* args, fusenorm_pool* pool);

/* Runs share `index` of `count` of the heads, for threads that the host already has running. */
FUSENORM_API fusenorm_status fusenorm_run_rope_shard(const fusenorm_rope_args* args, size_t index,
                                                     size_t count);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_ROPE_H_ */
