// Attention's kernels: one writes keys and values to a cache, and one attends to that cache.

#ifndef FUSENORM_SIMD_ATTENTION_ATTENTION_H_
#define FUSENORM_SIMD_ATTENTION_ATTENTION_H_

#include <cstddef>

#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct AttentionShape {
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_dim = 0;
  bool causal = false;
  size_t window = 0;   // Causal only: keys that a token sees, its own included; 0 means all.
  float scale = 1;     // Of the scores; positive.
  float soft_cap = 0;  // Of the scaled scores; 0 means none.
};

// Consecutive tokens of one sequence. A row holds its heads side by side; strides count floats.
struct AttentionCall {
  AttentionShape shape;
  size_t position;  // Of the first token.
  size_t tokens;
  const float* q;
  size_t q_stride;
  const float* k;
  size_t k_stride;
  const float* v;
  size_t v_stride;
  float* y;
  size_t y_stride;
  float* cache;        // [kv_heads, head_floats]
  size_t head_floats;  // 0 lets heads that run one after another share the memory.
};

struct AttentionKernels {
  size_t tile_rows;  // Queries are cheapest in multiples of this.
  // The cache that one KV head needs for `context` tokens.
  size_t (*head_floats)(size_t head_dim, size_t context);
  void (*store)(const AttentionCall& call, size_t kv_head, size_t token);
  // A KV head's queries are numbered by token, then by head. Computes up to tile_rows of them,
  // once every token is stored. A query's bits depend on nothing but itself and the keys it sees.
  void (*attend)(const AttentionCall& call, size_t kv_head, size_t first_query, size_t count);
};
FUSENORM_DECLARE_KERNELS(AttentionKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_ATTENTION_ATTENTION_H_
