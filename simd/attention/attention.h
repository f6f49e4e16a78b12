// Attention's kernels. Each key block has a softmax of its own, and those are merged in order, as
// Welford's states are. So the bits are the same whether one thread takes all the keys or not.

#ifndef FUSENORM_SIMD_ATTENTION_ATTENTION_H_
#define FUSENORM_SIMD_ATTENTION_ATTENTION_H_

#include <algorithm>
#include <cstddef>

#include "fusenorm/attention.h"
#include "simd/base/rounding.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

inline constexpr size_t kKeyBlock = 128;

// Checked, and with every default resolved. A KV head's queries are numbered by token, then by
// head.
struct AttentionCall : fusenorm_attention_args {
  size_t group() const { return heads / kv_heads; }
  size_t queries_of_head() const { return queries * group(); }

  // The keys that a token may see before the mask is applied.
  Range SeenBy(size_t token) const {
    if (causal == 0) return {0, keys};
    const size_t end = keys - queries + token + 1;
    return {window != 0 && end > window ? end - window : 0, end};
  }
  Range KeyBlocksOf(Range tokens) const {
    return {SeenBy(tokens.begin).begin / kKeyBlock, DivCeil(SeenBy(tokens.end - 1).end, kKeyBlock)};
  }

  // What one key block leaves in the scratch for a query: its peak, its total, and its sums.
  size_t state_floats() const { return head_dim + 2; }
  float* State(size_t kv_head, size_t key_block, size_t query) const {
    const size_t index = (key_block * kv_heads + kv_head) * queries_of_head() + query;
    return static_cast<float*>(scratch) + index * state_floats();
  }
};

struct AttentionKernels {
  size_t tile_rows;  // Queries are cheapest in multiples of this,
  // and best taken this many at a time, which then share the reading of each key block.
  size_t (*most_queries)(size_t head_dim);

  // Writes y.
  void (*attend)(const AttentionCall& call, size_t kv_head, Range queries);
  // The same in two stages: some key blocks' states to the scratch, and all of those to y.
  void (*attend_in_part)(const AttentionCall& call, size_t kv_head, Range key_blocks);
  void (*merge)(const AttentionCall& call, size_t kv_head, Range queries);
};
FUSENORM_DECLARE_KERNELS(AttentionKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_ATTENTION_ATTENTION_H_
