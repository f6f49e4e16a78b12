#include "runtime/ops/attention.h"

#include <algorithm>

#include "runtime/ops/attention_checks.h"
#include "runtime/ops/operands.h"
#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::AttentionCall;

// More queries than this make enough shards by themselves.
constexpr size_t kMostQueriesToSplitKeys = 8;

size_t ScratchBytes(const AttentionCall& call) {
  if (call.queries > kMostQueriesToSplitKeys) return 0;
  return call.queries * call.heads * DivCeil(call.keys, simd::kKeyBlock) * call.state_floats() *
         sizeof(float);
}

size_t EstimatedNanos(const AttentionCall& call) {
  const size_t keys = call.SeenBy(call.queries - 1).size() + 1;
  // Bringing a key costs about as much as using it for this many queries.
  constexpr size_t kCostOfKey = 8;
  return DivCeil(call.kv_heads * call.head_dim * keys, 32) * (call.queries_of_head() + kCostOfKey);
}

// How a call is shared among `shards`: by queries, or by key blocks, which a second stage merges.
class Sharing {
 public:
  Sharing(const AttentionCall& call, size_t shards)
      : call_(call), shards_(shards), key_blocks_(call.KeyBlocksOf({0, call.queries})) {
    const size_t queries = call.queries_of_head();
    const size_t most = kernels_.most_queries(call.head_dim);
    const bool even = call.kv_heads * DivCeil(queries, most) % shards == 0;
    const size_t needed = ScratchBytes(call);
    splits_keys_ = !even && key_blocks_.size() > 1 && needed != 0 && call.scratch_bytes >= needed;
    // Whole tiles, unless there are too few to go round.
    const size_t pieces = std::max(DivCeil(queries, most), (shards - 1) / call.kv_heads + 1);
    piece_ = DivCeil(queries, std::min(pieces, queries));
    if (piece_ > kernels_.tile_rows) piece_ = RoundUp(piece_, kernels_.tile_rows);
  }

  bool splits_keys() const { return splits_keys_; }

  void Run(size_t shard) const {
    if (splits_keys_) {
      const size_t count = key_blocks_.size();
      ForEachRowOf(
          ShardOf(call_.kv_heads * count, shard, shards_), count, [&](size_t head, Range part) {
            kernels_.attend_in_part(call_, head,
                                    {key_blocks_.begin + part.begin, key_blocks_.begin + part.end});
          });
      return;
    }
    // Later queries of a causal call see more keys, so the shards take turns.
    const size_t queries = call_.queries_of_head();
    const size_t pieces = DivCeil(queries, piece_);
    const size_t total = call_.kv_heads * pieces;
    for (size_t i = shard; i < total; i += std::min(shards_, total)) {
      const size_t first = i % pieces * piece_;
      kernels_.attend(call_, i / pieces, {first, std::min(first + piece_, queries)});
    }
  }

  void Merge(size_t shard, size_t shards) const {
    const size_t queries = call_.queries_of_head();
    ForEachRowOf(ShardOf(call_.kv_heads * queries, shard, shards), queries,
                 [&](size_t head, Range part) { kernels_.merge(call_, head, part); });
  }

 private:
  const simd::AttentionKernels& kernels_ = simd::ActiveAttentionKernels();
  const AttentionCall& call_;
  size_t shards_;
  Range key_blocks_;
  bool splits_keys_;
  size_t piece_;  // Queries that are taken together.
};

void Run(const AttentionCall& call, Pool* pool) {
  const size_t nanos = EstimatedNanos(call);
  // Few queries make shards that are all alike, and whose streams are better long.
  const size_t shards = call.queries <= kMostQueriesToSplitKeys ? ThreadsFor(pool, nanos)
                                                                : ShardCount(pool, SIZE_MAX, nanos);
  const Sharing sharing(call, shards);
  ForEachShard(pool, shards, nanos, [&](size_t shard) { sharing.Run(shard); });
  if (!sharing.splits_keys()) return;
  const size_t merge_nanos = ScratchBytes(call) / 16;
  const size_t mergers = ShardCount(pool, call.queries * call.heads, merge_nanos);
  ForEachShard(pool, mergers, merge_nanos, [&](size_t shard) { sharing.Merge(shard, mergers); });
}

// The call for `length` tokens from `first` on.
AttentionCall SequenceOf(AttentionCall call, size_t first, size_t length, size_t keys) {
  call.queries = length;
  call.keys = keys;
  for (fusenorm_heads* heads : {&call.q, &call.k, &call.v}) {
    heads->data = static_cast<const std::byte*>(heads->data) + first * heads->stride;
  }
  call.y.data = static_cast<std::byte*>(call.y.data) + first * call.y.stride;
  return call;
}

}  // namespace

size_t AttentionScratchBytes(const fusenorm_attention_args& args) {
  return ScratchBytes(ResolveAttentionShape(args));
}

void RunAttention(const fusenorm_attention_args& args, Pool* pool) {
  const AttentionCall call = ResolveAttention(args);
  if (call.queries != 0) Run(call, pool);
}

void RunAttentionShard(const fusenorm_attention_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const AttentionCall call = ResolveAttention(args);
  const DefaultFloatMode mode;
  if (call.queries != 0) Sharing(call, count).Run(index);
}

void FinishAttentionShard(const fusenorm_attention_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const AttentionCall call = ResolveAttention(args);
  if (call.queries == 0) return;
  const DefaultFloatMode mode;
  const Sharing sharing(call, count);
  if (sharing.splits_keys()) sharing.Merge(index, count);
}

void RunAttentionOfEach(const fusenorm_attention_args& args, std::span<const size_t> lengths,
                        const size_t* keys, Pool* pool) {
  const AttentionCall all = ResolveAttention(args);
  if (keys == nullptr) keys = lengths.data();
  if (lengths.size() == 1) return Run(SequenceOf(all, 0, lengths[0], keys[0]), pool);
  size_t nanos = 0;
  for (size_t i = 0; i < lengths.size(); ++i)
    nanos += EstimatedNanos(SequenceOf(all, 0, lengths[i], keys[i]));
  // Shards take near-equal shares of each KV head's tokens, in the order of the sequences.
  const simd::AttentionKernels& kernels = simd::ActiveAttentionKernels();
  const size_t group = all.group();
  ForEachRange(pool, all.queries * all.kv_heads, nanos, [&](Range share) {
    size_t first = 0;
    for (size_t i = 0; i < lengths.size(); ++i) {
      const size_t length = lengths[i];
      const size_t start = first * all.kv_heads, end = start + length * all.kv_heads;
      if (start < share.end && share.begin < end) {
        const AttentionCall call = SequenceOf(all, first, length, keys[i]);
        const Range part{std::max(share.begin, start) - start, std::min(share.end, end) - start};
        ForEachRowOf(part, length, [&](size_t head, Range tokens) {
          kernels.attend(call, head, {tokens.begin * group, tokens.end * group});
        });
      }
      first += length;
    }
  });
}

}  // namespace fusenorm
