/* fusenorm's C ABI for attention over the host's own keys and values. Compiles as C11 and as C++,
 * and is part of fusenorm::kernels. What fusenorm.h says of threads, failures, structs and the
 * stack holds here. No call allocates. */

#ifndef FUSENORM_ATTENTION_H_
#define FUSENORM_ATTENTION_H_

#include "fusenorm/fusenorm.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FUSENORM_ATTENTION_INIT
#define FUSENORM_ATTENTION_INIT static inline /* As FUSENORM_INIT. */
#endif

/* [tokens, heads, head_dim]. The strides may be in either order, as for a KV cache that keeps each
 * head in one piece. */
typedef struct fusenorm_heads {
  const void* data; /* Aligned to its element. */
  fusenorm_type
      type; /* F32, BF16 or F16. For k and v, also a format whose quant blocks have 32 values. */
  size_t stride;      /* Bytes from one token to the next; 0 means dense heads. */
  size_t head_stride; /* Bytes from one head to the next; 0 means the size of a head. */
} fusenorm_heads;

/* One call, for one sequence. For each query and head, in float32:
 *
 *   s = scale * (q . k)      for each key; with a soft cap, soft_cap * tanh(s / soft_cap)
 *   y = softmax(s + mask) v  over the keys that the query sees; zeros if it sees none
 *
 * A key that a query does not see has no effect on it, even if it holds NaN. A query's bits depend
 * on nothing but itself and the keys that it sees, with their indices: not on the other queries,
 * the threads or the scratch, nor on whether the target is AVX2, AVX-512 or NEON. None of y, the
 * scratch and the workspace may share a byte with another operand. */
typedef struct fusenorm_attention_args {
  size_t size;     /* sizeof(fusenorm_attention_args). */
  size_t queries;  /* Tokens of q. With 0 a call does nothing. */
  size_t keys;     /* Tokens of k and v, or entries in key_indices. */
  size_t heads;    /* Of q; required. */
  size_t kv_heads; /* Of k and v, each for consecutive heads of q. Divides heads; 0 means heads. */
  size_t head_dim; /* Width of a head; required. */
  float scale;     /* Finite; 0 means 1 / sqrt(head_dim). */
  float soft_cap;  /* Finite and not negative; 0 means none. */

  fusenorm_heads q; /* [queries, heads, head_dim], required. */
  fusenorm_heads k; /* [keys, kv_heads, head_dim], required. */
  fusenorm_heads v; /* [keys, kv_heads, value_dim], required. */
  /* [queries, heads * value_dim], required: of a float type or, if 32 divides value_dim, Q8_0. */
  fusenorm_output y;

  /* Nonzero makes the queries the last of the keys' tokens, each of which sees no later one. */
  int causal;
  size_t window; /* With `causal`: keys that a query sees, its own included; 0 means all. */
  /* [queries, keys], for every head; absent means none. It is added to the scores, and -Inf hides a
   * key. Hidden keys cost little: those of a key block, 128 keys, are skipped together. */
  fusenorm_input mask;

  /* Null, or memory aligned to 4 with which a call of few queries, as in decoding, shares its keys
   * among the threads. With less than fusenorm_attention_scratch_bytes, it shares only its heads.
   */
  void* scratch;
  size_t scratch_bytes;

  /* Null, or [keys]: the token of k and v that each key is, as in a cache that sequences share. A
   * negative index is padding for the mask to hide, and reads token 0. */
  const int32_t* key_indices;
  size_t stored_tokens; /* With key_indices: the tokens of k and v. */

  size_t value_dim; /* Width of a head of v; 0 means head_dim. */
  /* [heads]; absent means none. Each is the score of one more key, whose value is zeros. */
  fusenorm_input sinks;
  /* [heads], with a mask; absent means ones. A head's finite mask is multiplied by it, as in ALiBi.
   */
  fusenorm_input slopes;

  /* Nonzero trades the contract above for speed. Many queries are then multiplied in 16-bit
   * integers, within the bound in docs/numerics.md, and a few in another order. A query's bits may
   * depend on the other queries and on the CPU, but not on the threads or the scratch. */
  int narrow;
  /* Null, or fusenorm_attention_workspace_bytes of memory, without which many queries stay in
   * float32. On a pool it is for all its threads. A shard needs one thread's, for itself. */
  void* workspace;
  size_t workspace_bytes;
} fusenorm_attention_args;

FUSENORM_ATTENTION_INIT fusenorm_attention_args fusenorm_attention_args_init(size_t queries,
                                                                             size_t keys,
                                                                             size_t heads,
                                                                             size_t head_dim) {
  fusenorm_attention_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.queries = queries;
  args.keys = keys;
  args.heads = heads;
  args.head_dim = head_dim;
  return args;
}

/* The scratch that a call of this shape can use: value_dim + 2 floats for each query, head and 128
 * keys. It is 0 for more than 8 queries, and never less for more keys. Operands may be absent. */
FUSENORM_API fusenorm_status fusenorm_attention_scratch_bytes(const fusenorm_attention_args* args,
                                                              size_t* bytes);

/* The workspace for a call of this shape on that many threads. It is 0 without `narrow`, and has a
 * limit that only the heads' widths and the CPU decide. Operands may be absent. */
FUSENORM_API fusenorm_status fusenorm_attention_workspace_bytes(const fusenorm_attention_args* args,
                                                                size_t threads, size_t* bytes);

/* Runs the call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run_attention(const fusenorm_attention_args* args,
                                                    fusenorm_pool* pool);

/* Runs share `index` of `count`, for threads that the host already has running. Without scratch,
 * the call is complete when every index in [0, count) has returned. */
FUSENORM_API fusenorm_status fusenorm_run_attention_shard(const fusenorm_attention_args* args,
                                                          size_t index, size_t count);

/* With scratch, this follows for every index, with the same args and count, once all of the above
 * have returned. It merges what they left there, if anything, into y. */
FUSENORM_API fusenorm_status fusenorm_finish_attention_shard(const fusenorm_attention_args* args,
                                                             size_t index, size_t count);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_ATTENTION_H_ */
