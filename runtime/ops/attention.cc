#include "runtime/ops/attention.h"

#include <algorithm>

#include "runtime/ops/attention_checks.h"
#include "runtime/ops/operands.h"
#include "runtime/parallel/shard.h"
#include "runtime/parallel/workspace.h"

namespace fusenorm {
namespace {

using simd::AttentionCall;
using simd::AttentionMethod;
using simd::kMostQueriesToSplitKeys;

size_t ScratchBytes(const AttentionCall& call) {
  if (call.queries > kMostQueriesToSplitKeys) return 0;
  return call.queries * call.heads * DivCeil(call.keys, simd::kKeyBlock) * call.state_floats() *
         sizeof(float);
}

size_t EstimatedNanos(const AttentionCall& call) {
  const size_t keys = call.SeenBy(call.queries - 1).size() + 1;
  // Bringing a key costs about as much as using it for this many queries.
  constexpr size_t kCostOfKey = 8;
  return DivCeil(call.kv_heads * (call.head_dim + call.value_dim) * keys, 64) *
         (call.queries_of_head() + kCostOfKey);
}

struct Choice {
  const AttentionMethod* method;
  size_t workspace_bytes;  // For one thread.
  bool is_for_few;
};

Choice MethodOf(const AttentionCall& call, bool has_workspace) {
  const simd::AttentionKernels& kernels = simd::ActiveAttentionKernels();
  if (call.narrow != 0) {
    if (const AttentionMethod* few = kernels.for_few_queries(call)) return {few, 0, true};
    const AttentionMethod* shorts = has_workspace ? kernels.in_shorts(call) : nullptr;
    if (shorts != nullptr) return {shorts, kernels.workspace_bytes(call), false};
  }
  return {kernels.usual, 0, false};
}

// How a call is shared among `shards`: by queries, or by key blocks, which a second stage merges.
class Sharing {
 public:
  Sharing(const AttentionCall& call, size_t shards)
      : call_(call),
        choice_(MethodOf(call, call.workspace != nullptr)),
        shards_(shards),
        key_blocks_(call.KeyBlocksOf({0, call.queries})) {
    const size_t queries = call.queries_of_head(), most = choice_.method->most_queries(call);
    const size_t pieces = call.kv_heads * DivCeil(queries, most), needed = ScratchBytes(call);
    // With states, the method for few queries reads all the heads as one stream.
    const bool gains = choice_.is_for_few ? call.kv_heads > 1 || shards > 1 : pieces % shards != 0;
    splits_keys_ = gains && key_blocks_.size() > 1 && needed != 0 && call.scratch_bytes >= needed;
    // The usual method takes any queries, if there are too few tiles to go round.
    unit_ = choice_.method->unit;
    if (choice_.method == kernels_.usual && call.kv_heads * DivCeil(queries, unit_) < shards)
      unit_ = 1;
    units_ = DivCeil(queries, unit_);
    const size_t all = call.kv_heads * units_;
    const bool uneven = (call.causal != 0 || call.mask.data != nullptr) && shards > 1 && units_ > 1;
    one_by_one_ = uneven && unit_ > 1 && all < 4 * shards;
    turns_ = one_by_one_ ? DivCeil(all, shards)
                         : RoundUp(DivCeil(all, most / unit_ * shards), uneven ? 2 : 1);
  }

  bool splits_keys() const { return splits_keys_; }

  Workspace WorkspaceFor(size_t threads) const {
    const size_t needed = Workspace::BytesFor(choice_.workspace_bytes, threads);
    if (call_.workspace_bytes < needed) {
      Fail(FUSENORM_INVALID_ARGUMENT,
           "workspace_bytes is %zu: this call needs %zu on %zu threads, or a null workspace",
           call_.workspace_bytes, needed, threads);
    }
    return {call_.workspace, choice_.workspace_bytes, threads};
  }

  void Run(size_t shard, Workspace& workspace, size_t thread) const {
    workspace.Await(thread, [&](std::byte* memory) {
      splits_keys_ ? RunKeys(shard, memory) : RunQueries(shard, memory);
    });
  }

  void Merge(size_t shard, size_t shards) const {
    const size_t queries = call_.queries_of_head();
    ForEachRowOf(ShardOf(call_.kv_heads * queries, shard, shards), queries,
                 [&](size_t head, Range part) { kernels_.merge(call_, head, part); });
  }

 private:
  void RunKeys(size_t shard, std::byte* workspace) const {
    const size_t heads = call_.kv_heads, blocks = key_blocks_.size();
    const Range share = ShardOf(heads * blocks, shard, shards_);
    const auto run = [&](Range kv_heads, Range part) {
      choice_.method->attend_in_part(call_, kv_heads,
                                     {key_blocks_.begin + part.begin, key_blocks_.begin + part.end},
                                     workspace);
    };
    if (!choice_.is_for_few)
      return ForEachRowOf(share, blocks, [&](size_t head, Range part) {
        run({head, head + 1}, part);
      });
    const Range whole{DivCeil(share.begin, heads), share.end / heads};
    ForEachRowOf(share, heads, [&](size_t block, Range part) {
      if (part.size() < heads) return run(part, {block, block + 1});
      if (block == whole.begin) run(part, whole);
    });
  }

  // Later queries of a causal call see more keys, as with most masks, so the shards take turns,
  // forwards and then back. With only a few units each, they take one a turn, the latest first.
  void RunQueries(size_t shard, std::byte* workspace) const {
    const auto attend = [&](size_t head, Range units) {
      const size_t end = std::min(units.end * unit_, call_.queries_of_head());
      choice_.method->attend(call_, head, {units.begin * unit_, end}, workspace);
    };
    const size_t heads = call_.kv_heads, all = heads * units_, parts = turns_ * shards_;
    for (size_t turn = 0; turn < turns_; ++turn) {
      const size_t part = turn * shards_ + (turn % 2 == 0 ? shard : shards_ - 1 - shard);
      if (!one_by_one_) {
        ForEachRowOf({all * part / parts, all * (part + 1) / parts}, units_, attend);
      } else if (part < all) {
        attend(part % heads, {units_ - 1 - part / heads, units_ - part / heads});
      }
    }
  }

  const simd::AttentionKernels& kernels_ = simd::ActiveAttentionKernels();
  const AttentionCall& call_;
  Choice choice_;
  size_t shards_;
  Range key_blocks_;
  bool splits_keys_;
  size_t unit_;   // Queries that stay together.
  size_t units_;  // Of a KV head.
  bool one_by_one_;
  size_t turns_;
};

void Run(const AttentionCall& call, Pool* pool) {
  const size_t nanos = EstimatedNanos(call), threads = pool == nullptr ? 1 : pool->threads;
  // Few queries make shards that are all alike, and whose streams are better long.
  const size_t shards = call.queries <= kMostQueriesToSplitKeys ? ThreadsFor(pool, nanos)
                                                                : ShardCount(pool, SIZE_MAX, nanos);
  const Sharing sharing(call, shards);
  Workspace workspace = sharing.WorkspaceFor(threads);
  ForEachShard(pool, shards, nanos,
               [&](size_t shard) { sharing.Run(shard, workspace, shard * threads / shards); });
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

size_t AttentionWorkspaceBytes(const fusenorm_attention_args& args, size_t threads) {
  if (threads == 0) Fail(FUSENORM_INVALID_ARGUMENT, "threads is 0: it must be at least 1");
  return Workspace::BytesFor(
      MethodOf(ResolveAttentionShape(args), /*has_workspace=*/true).workspace_bytes, threads);
}

void RunAttention(const fusenorm_attention_args& args, Pool* pool) {
  const AttentionCall call = ResolveAttention(args);
  if (call.queries != 0) Run(call, pool);
}

void RunAttentionShard(const fusenorm_attention_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const AttentionCall call = ResolveAttention(args);
  const DefaultFloatMode mode;
  if (call.queries == 0) return;
  const Sharing sharing(call, count);
  Workspace workspace = sharing.WorkspaceFor(1);
  sharing.Run(index, workspace, 0);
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
          kernels.usual->attend(call, head, {tokens.begin * group, tokens.end * group}, nullptr);
        });
      }
      first += length;
    }
  });
}

}  // namespace fusenorm
