// Attention's kernels. Each key block has a softmax of its own, and those are merged in order, as
// Welford's states are. So the bits are the same whether one thread takes all the keys or not.

#ifndef FUSENORM_SIMD_ATTENTION_ATTENTION_H_
#define FUSENORM_SIMD_ATTENTION_ATTENTION_H_

#include <algorithm>
#include <cstddef>

#include "fusenorm/attention.h"
#include "simd/base/chunk.h"
#include "simd/base/elements.h"
#include "simd/base/rounding.h"
#include "simd/base/types.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

inline constexpr size_t kKeyBlock = 128;

// More queries than this make enough shards by themselves, and have no states.
inline constexpr size_t kMostQueriesToSplitKeys = 8;

// Of a KV head. With fewer, rounding its keys and values to integers takes longer than it saves.
inline constexpr size_t kLeastQueriesInShorts = 32;

// Whether k and v can have it.
constexpr bool IsCacheType(fusenorm_type type) {
  return IsFloat(type) || (IsFormat(type) && InfoOf(type).values == kChunk);
}

// What one key block leaves for each of some queries.
struct States {
  float* softmaxes;  // Its peak, and its total, which is 0 if it has seen no key.
  float* sums;       // value_dim of them.
};

// Checked, and with every default resolved. A KV head's queries are numbered by token, then by
// head.
struct AttentionCall : fusenorm_attention_args {
  size_t group() const { return heads / kv_heads; }
  size_t queries_of_head() const { return queries * group(); }

  float SlopeOf(size_t head) const {
    return slopes.data == nullptr ? 1 : ValueAt(slopes.data, slopes.type, head);
  }

  // The keys that a token may see before the mask is applied.
  Range SeenBy(size_t token) const {
    if (causal == 0) return {0, keys};
    const size_t end = keys - queries + token + 1;
    return {window != 0 && end > window ? end - window : 0, end};
  }
  Range KeyBlocksOf(Range tokens) const {
    return {SeenBy(tokens.begin).begin / kKeyBlock, DivCeil(SeenBy(tokens.end - 1).end, kKeyBlock)};
  }

  size_t state_floats() const { return value_dim + 2; }
  // Of a KV head's queries, and after them those of the next. The scratch has all the sums first.
  States StatesOf(size_t key_block, size_t kv_head, size_t query = 0) const {
    const size_t each = heads * queries,
                 index = key_block * each + kv_head * queries_of_head() + query;
    float* all = static_cast<float*>(scratch);
    return {all + DivCeil(keys, kKeyBlock) * each * value_dim + 2 * index, all + index * value_dim};
  }

  // The weight of a key block's peak. It is less when a query is done again, since its sums
  // overflowed.
  float peak_weight = 1;
};

// One way to compute a call. Each gives a query the same bits however the call is shared.
struct AttentionMethod {
  size_t unit;  // Queries are cheapest in multiples of this,
  // and best taken this many at a time, which then share the reading of each key block.
  size_t (*most_queries)(const AttentionCall& call);

  // Writes y.
  void (*attend)(const AttentionCall& call, size_t kv_head, Range queries, std::byte* workspace);
  // Or else writes states to the scratch, for `merge` to turn into y.
  void (*attend_in_part)(const AttentionCall& call, Range kv_heads, Range key_blocks,
                         std::byte* workspace);
};

struct AttentionKernels {
  const AttentionMethod* usual;
  void (*merge)(const AttentionCall& call, size_t kv_head, Range queries);

  // For `narrow`. Each returns null for a call or a target that it does not suit.
  const AttentionMethod* (*for_few_queries)(const AttentionCall& call);
  // It takes a range of queries that starts at a multiple of its unit.
  const AttentionMethod* (*in_shorts)(const AttentionCall& call);
  size_t (*workspace_bytes)(const AttentionCall& call);  // Of in_shorts, for one thread.
};
FUSENORM_DECLARE_KERNELS(AttentionKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_ATTENTION_ATTENTION_H_
