#include "runtime/ops/attention.h"

#include <algorithm>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::ActiveAttentionKernels;
using simd::AttentionCall;

size_t HeadFloats(const simd::AttentionShape& shape, size_t context) {
  return ActiveAttentionKernels().head_floats(shape.head_dim, context);
}

// The sequence of `length` tokens that starts at `row`.
AttentionCall SequenceAt(const AttentionArgs& args, size_t row, size_t length) {
  return {.shape = args.shape,
          .position = args.position,
          .tokens = length,
          .q = args.q.Row(row),
          .q_stride = args.q.stride / sizeof(float),
          .k = args.k.Row(row),
          .k_stride = args.k.stride / sizeof(float),
          .v = args.v.Row(row),
          .v_stride = args.v.stride / sizeof(float),
          .y = args.y.Row(row),
          .y_stride = args.y.stride / sizeof(float),
          .cache = reinterpret_cast<float*>(args.keys_and_values),
          .head_floats = 0};
}

size_t Queries(const AttentionCall& call) {
  return call.tokens * (call.shape.heads / call.shape.kv_heads);
}

// Of one KV head.
size_t Tiles(const AttentionCall& call) {
  return (Queries(call) - 1) / ActiveAttentionKernels().tile_rows + 1;
}

size_t Nanos(const AttentionCall& call) {
  const size_t end = call.position + call.tokens;
  const size_t keys = call.shape.window == 0 ? end : std::min(end, call.shape.window);
  return call.shape.kv_heads * Tiles(call) * (keys + 1) * call.shape.head_dim / 2;
}

void AttendTile(const AttentionCall& call, size_t kv_head, size_t tile) {
  const simd::AttentionKernels& kernels = ActiveAttentionKernels();
  const size_t first = tile * kernels.tile_rows;
  kernels.attend(call, kv_head, first, std::min(kernels.tile_rows, Queries(call) - first));
}

// All threads store the sequence's keys, and then share its queries.
void RunSequence(const AttentionCall& call, Pool* pool) {
  const auto store = ActiveAttentionKernels().store;
  const size_t stores = call.shape.kv_heads * call.tokens;
  ForEachRange(pool, stores, /*nanos=*/stores * call.shape.head_dim, [&](Range range) {
    for (size_t i = range.begin; i < range.end; ++i) store(call, i / call.tokens, i % call.tokens);
  });
  const size_t tiles = Tiles(call);
  ForEachRange(pool, call.shape.kv_heads * tiles, Nanos(call), [&](Range range) {
    for (size_t i = range.begin; i < range.end; ++i) AttendTile(call, i / tiles, i % tiles);
  });
}

// Each shard takes whole KV heads of whole sequences through a slot of scratch of its own, so their
// keys never leave its core. Does nothing, and says so, if that would leave threads idle.
bool TryByHeads(const AttentionArgs& args, Pool* pool) {
  const simd::AttentionShape& shape = args.shape;
  constexpr size_t kMinShardsPerThread = 4;
  const simd::AttentionKernels& kernels = ActiveAttentionKernels();
  const size_t longest = *std::max_element(args.lengths.begin(), args.lengths.end());
  const size_t slot_floats = HeadFloats(shape, longest);
  const size_t units = args.lengths.size() * shape.kv_heads;
  const size_t most_shards =
      std::min(units, shape.kv_heads * HeadFloats(shape, args.context) / slot_floats);
  if (pool != nullptr && most_shards < kMinShardsPerThread * pool->threads) return false;

  size_t nanos = 0;
  for (const size_t length : args.lengths) nanos += Nanos(SequenceAt(args, 0, length));
  const size_t shards = ShardCount(pool, most_shards, nanos);
  ForEachShard(pool, shards, nanos, [&](size_t shard) {
    const Range range = ShardOf(units, shard, shards);
    size_t sequence = 0;
    size_t row = 0;
    for (size_t unit = range.begin; unit < range.end; ++unit) {
      while (sequence < unit / shape.kv_heads) row += args.lengths[sequence++];
      AttentionCall head = SequenceAt(args, row, args.lengths[sequence]);
      head.cache += shard * slot_floats;
      const size_t kv_head = unit % shape.kv_heads;
      for (size_t token = 0; token < head.tokens; ++token) kernels.store(head, kv_head, token);
      for (size_t i = 0, tiles = Tiles(head); i < tiles; ++i) AttendTile(head, kv_head, i);
    }
  });
  return true;
}

}  // namespace

size_t KeysAndValuesBytes(const simd::AttentionShape& shape, size_t context) {
  return shape.kv_heads * HeadFloats(shape, context) * sizeof(float);
}

void RunAttention(const AttentionArgs& args, Pool* pool) {
  if (!args.shape.causal && TryByHeads(args, pool)) return;
  size_t row = 0;
  for (const size_t length : args.lengths) {
    AttentionCall sequence = SequenceAt(args, row, length);
    sequence.head_floats = HeadFloats(args.shape, args.shape.causal ? args.context : length);
    RunSequence(sequence, pool);
    row += length;
  }
}

}  // namespace fusenorm
