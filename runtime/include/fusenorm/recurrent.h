/* fusenorm's C ABI for the recurrent layers of hybrid models: a short convolution, and the gated
 * delta net. Compiles as C11 and as C++, and is part of fusenorm::kernels. What fusenorm.h says of
 * threads, failures, structs and the stack holds here. No call allocates.
 *
 * Each call takes one sequence some tokens further, from a state in the host's memory to the next.
 * Bits depend on neither how the tokens are cut into calls, nor the threads, nor whether the target
 * is AVX2, AVX-512 or NEON. A shard's part of the state depends only on its index, the count and
 * the state's shape, so a thread may go on to the next call without waiting for the others. */

#ifndef FUSENORM_RECURRENT_H_
#define FUSENORM_RECURRENT_H_

#include "fusenorm/fusenorm.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FUSENORM_RECURRENT_INIT
#define FUSENORM_RECURRENT_INIT static inline /* As FUSENORM_INIT. */
#endif

#define FUSENORM_MOST_TAPS 16
#define FUSENORM_WIDEST_DELTA_KEY 512

/* For each token t and channel, in float32:
 *
 *   y[t] = bias + the sum of weights[i] * x[t - (taps - 1) + i], and then perhaps its SiLU
 *
 * The state holds the values of x before the first token. */
typedef struct fusenorm_convolution_args {
  size_t size;     /* sizeof(fusenorm_convolution_args). */
  size_t tokens;   /* With 0 a call only copies the state. */
  size_t channels; /* At least 1. */
  size_t taps;     /* From 2 to FUSENORM_MOST_TAPS. */

  fusenorm_input x;     /* [tokens, channels], required: of a float type. */
  const float* weights; /* [channels, taps], required. */
  fusenorm_input bias;  /* [channels]; absent means none. */
  int silu;             /* Nonzero applies it. */
  fusenorm_output y;    /* [tokens, channels], required: of a float type. It may replace x. */

  const float* state; /* [channels, taps - 1], the oldest first; null means zeros. */
  float* next_state;  /* Null, or the same after these tokens. It may be `state`. */
} fusenorm_convolution_args;

FUSENORM_RECURRENT_INIT fusenorm_convolution_args fusenorm_convolution_args_init(size_t tokens,
                                                                                 size_t channels,
                                                                                 size_t taps) {
  fusenorm_convolution_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.tokens = tokens;
  args.channels = channels;
  args.taps = taps;
  return args;
}

/* For each head and each token in turn, in float32, with the head's state S of [value_dim,
 * key_dim]:
 *
 *   S = exp(decay) S
 *   S = S + beta (v - S k) k^T
 *   y = S q / sqrt(key_dim) */
typedef struct fusenorm_delta_net_args {
  size_t size;      /* sizeof(fusenorm_delta_net_args). */
  size_t tokens;    /* With 0 a call only copies the state. */
  size_t heads;     /* Of v; at least 1. */
  size_t key_heads; /* Of q and k; 0 means heads. Head h takes number h % key_heads, as in ggml. */
  size_t key_dim;   /* From 1 to FUSENORM_WIDEST_DELTA_KEY. */
  size_t value_dim; /* 0 means key_dim. */

  /* All of these are required, and of a float type. y shares no byte with another operand. */
  fusenorm_input q;     /* [tokens, key_heads * key_dim] */
  fusenorm_input k;     /* Likewise. */
  fusenorm_input v;     /* [tokens, heads * value_dim] */
  fusenorm_input decay; /* [tokens, heads] */
  fusenorm_input beta;  /* Likewise. */
  fusenorm_output y;    /* [tokens, heads * value_dim] */

  /* If it is positive, each head of q and k is first divided by sqrt(the sum of its squares +
   * this). That sum must fit a float32. */
  float l2_eps;

  const float* state; /* [heads, value_dim, key_dim]; null means zeros. */
  float* next_state;  /* Null, or the same after these tokens. It may be `state`. */
} fusenorm_delta_net_args;

FUSENORM_RECURRENT_INIT fusenorm_delta_net_args fusenorm_delta_net_args_init(size_t tokens,
                                                                             size_t heads,
                                                                             size_t key_dim) {
  fusenorm_delta_net_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.tokens = tokens;
  args.heads = heads;
  args.key_dim = key_dim;
  return args;
}

/* Each runs its call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run_convolution(const fusenorm_convolution_args* args,
                                                      fusenorm_pool* pool);
FUSENORM_API fusenorm_status fusenorm_run_delta_net(const fusenorm_delta_net_args* args,
                                                    fusenorm_pool* pool);

/* Each runs share `index` of `count`, for threads that the host already has running. The call is
 * complete when every index in [0, count) has returned. */
FUSENORM_API fusenorm_status fusenorm_run_convolution_shard(const fusenorm_convolution_args* args,
                                                            size_t index, size_t count);
FUSENORM_API fusenorm_status fusenorm_run_delta_net_shard(const fusenorm_delta_net_args* args,
                                                          size_t index, size_t count);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_RECURRENT_H_ */
