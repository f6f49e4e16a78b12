#include "runtime/executor/nodes/attention.h"

#include <algorithm>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::ActiveAttentionKernels;
using simd::AttentionCall;

// The sequence of `length` tokens that starts at `row`, as yet without a cache.
AttentionCall SequenceAt(const AttentionShape& shape, const OpCall& call, size_t row,
                         size_t length) {
  const Tensor& q = call.inputs[0];
  const Tensor& k = call.inputs[1];
  const Tensor& v = call.inputs[2];
  const Tensor& y = call.outputs[0];
  return {shape,      call.position, length,     q.Row(row), q.stride, k.Row(row), k.stride,
          v.Row(row), v.stride,      y.Row(row), y.stride,   nullptr,  0};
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
bool TryByHeads(const AttentionShape& shape, const OpCall& call, size_t scratch_floats) {
  constexpr size_t kMinShardsPerThread = 4;
  const simd::AttentionKernels& kernels = ActiveAttentionKernels();
  const size_t longest = *std::max_element(call.lengths.begin(), call.lengths.end());
  const size_t slot_floats = kernels.head_floats(shape.head_dim, longest);
  const size_t units = call.lengths.size() * shape.kv_heads;
  const size_t most_shards = std::min(units, scratch_floats / slot_floats);
  if (call.pool != nullptr && most_shards < kMinShardsPerThread * call.pool->threads) return false;

  size_t nanos = 0;
  for (const size_t length : call.lengths) nanos += Nanos(SequenceAt(shape, call, 0, length));
  const size_t shards = ShardCount(call.pool, most_shards, nanos);
  ForEachShard(call.pool, shards, nanos, [&](size_t shard) {
    const Range range = ShardOf(units, shard, shards);
    size_t sequence = 0;
    size_t row = 0;
    for (size_t unit = range.begin; unit < range.end; ++unit) {
      while (sequence < unit / shape.kv_heads) row += call.lengths[sequence++];
      AttentionCall head = SequenceAt(shape, call, row, call.lengths[sequence]);
      head.cache = call.scratch + shard * slot_floats;
      const size_t kv_head = unit % shape.kv_heads;
      for (size_t token = 0; token < head.tokens; ++token) kernels.store(head, kv_head, token);
      for (size_t i = 0, tiles = Tiles(head); i < tiles; ++i) AttendTile(head, kv_head, i);
    }
  });
  return true;
}

}  // namespace

std::string AttentionOp::Details() const {
  return "heads=" + std::to_string(shape_.heads) + " kv_heads=" + std::to_string(shape_.kv_heads) +
         (shape_.causal ? " causal" : "") +
         (shape_.window != 0 ? " window=" + std::to_string(shape_.window) : "") +
         (shape_.soft_cap != 0 ? " soft_cap" : "");
}

std::vector<ValueType> AttentionOp::OutputTypes(std::span<const ValueType> inputs) const {
  const ValueType queries = ValueType::Floats(shape_.heads * shape_.head_dim);
  const ValueType keys = ValueType::Floats(shape_.kv_heads * shape_.head_dim);
  RequireInputs(inputs, {queries, keys, keys});
  return {queries};
}

size_t AttentionOp::HeadFloats(size_t context) const {
  return ActiveAttentionKernels().head_floats(shape_.head_dim, context);
}

size_t AttentionOp::ScratchFloats(size_t context) const {
  return shape_.causal ? 0 : shape_.kv_heads * HeadFloats(context);
}

size_t AttentionOp::CacheFloats(size_t context) const {
  return shape_.causal ? shape_.kv_heads * HeadFloats(context) : 0;
}

void AttentionOp::Run(const OpCall& call) const {
  if (!shape_.causal && TryByHeads(shape_, call, ScratchFloats(call.context))) return;
  size_t row = 0;
  for (const size_t length : call.lengths) {
    AttentionCall sequence = SequenceAt(shape_, call, row, length);
    sequence.cache = shape_.causal ? call.cache : call.scratch;
    sequence.head_floats = HeadFloats(shape_.causal ? call.context : length);
    RunSequence(sequence, call.pool);
    row += length;
  }
}

}  // namespace fusenorm
