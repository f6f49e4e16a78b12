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
  return DivCeil(Queries(call), ActiveAttentionKernels().tile_rows);
}

size_t Nanos(const AttentionCall& call) {
  const size_t end = call.position + call.tokens;
  const size_t keys = call.shape.window == 0 ? end : std::min(end, call.shape.window);
  return call.shape.kv_heads * Tiles(call) * (keys + 1) * call.shape.head_dim / 2;
}

void Attend(const AttentionCall& call, size_t kv_head, Range queries) {
  const simd::AttentionKernels& kernels = ActiveAttentionKernels();
  for (size_t first = queries.begin; first < queries.end; first += kernels.tile_rows) {
    kernels.attend(call, kv_head, first, std::min(kernels.tile_rows, queries.end - first));
  }
}

// All threads store the sequence's keys, and then share its queries.
void RunSequence(const AttentionCall& call, Pool* pool) {
  const auto store = ActiveAttentionKernels().store;
  const size_t stores = call.shape.kv_heads * call.tokens;
  ForEachRange(pool, stores, /*nanos=*/stores * call.shape.head_dim, [&](Range range) {
    for (size_t i = range.begin; i < range.end; ++i) store(call, i / call.tokens, i % call.tokens);
  });
  // Whole tiles, unless there are too few to go round.
  const size_t kv_heads = call.shape.kv_heads;
  const size_t queries = Queries(call);
  const size_t nanos = Nanos(call);
  const size_t unit = std::clamp<size_t>(kv_heads * queries / ThreadsFor(pool, nanos), 1,
                                         ActiveAttentionKernels().tile_rows);
  ForEachRowPart(pool, kv_heads, DivCeil(queries, unit), nanos, [&](size_t head, Range units) {
    Attend(call, head, {units.begin * unit, std::min(units.end * unit, queries)});
  });
}

// Each shard takes whole KV heads of whole sequences through a slot of scratch of its own, so their
// keys never leave its core. Does nothing, and says so, if sharing each sequence is better.
bool TryByHeads(const AttentionArgs& args, Pool* pool) {
  const simd::AttentionShape& shape = args.shape;
  constexpr size_t kMinShardsPerThread = 4;
  const simd::AttentionKernels& kernels = ActiveAttentionKernels();
  const size_t longest = *std::max_element(args.lengths.begin(), args.lengths.end());
  const size_t slot_floats = HeadFloats(shape, longest);
  const size_t units = args.lengths.size() * shape.kv_heads;
  const size_t slots = KeysAndValuesBytes(shape, args.context) / sizeof(float) / slot_floats;
  const size_t most_shards = std::min(units, slots);
  size_t nanos = 0;
  for (const size_t length : args.lengths) nanos += Nanos(SequenceAt(args, 0, length));
  const size_t threads = ThreadsFor(pool, nanos);
  const size_t by_sequence = ThreadsFor(pool, nanos / args.lengths.size());
  if (threads > 1 && most_shards < kMinShardsPerThread * threads &&
      by_sequence >= std::min(threads, most_shards)) {
    return false;
  }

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
      Attend(head, kv_head, {0, Queries(head)});
    }
  });
  return true;
}

}  // namespace

size_t KeysAndValuesBytes(const simd::AttentionShape& shape, size_t context) {
  // An encoder has room for this many threads to take a head of a short sequence each.
  constexpr size_t kSlots = 64;
  const size_t least = shape.causal ? 0 : kSlots * HeadFloats(shape, 1);
  return std::max(shape.kv_heads * HeadFloats(shape, context), least) * sizeof(float);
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
