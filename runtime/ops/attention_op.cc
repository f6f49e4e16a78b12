#include "attention_op.h"

#include <algorithm>

#include "shard.h"

namespace fusenorm {
namespace {

void RunSequence(const simd::AttentionCall& call, Pool* pool) {
  const simd::AttentionKernels& kernels = simd::ActiveAttentionKernels();
  const AttentionShape& shape = call.shape;
  const size_t stores = shape.kv_heads * call.tokens;
  ForEachRange(pool, stores, /*nanos=*/stores * shape.head_dim, [&](Range range) {
    for (size_t i = range.begin; i < range.end; ++i) {
      kernels.store(call, i / call.tokens, i % call.tokens);
    }
  });

  const size_t queries = call.tokens * (shape.heads / shape.kv_heads);
  const size_t tiles = (queries + kernels.tile_rows - 1) / kernels.tile_rows;
  const size_t keys = std::min(call.position + call.tokens, shape.window - 1);  // 0 wraps to all.
  const size_t nanos = shape.kv_heads * tiles * (keys + 1) * shape.head_dim / 2;
  ForEachRange(pool, shape.kv_heads * tiles, nanos, [&](Range range) {
    for (size_t i = range.begin; i < range.end; ++i) {
      const size_t first = i % tiles * kernels.tile_rows;
      kernels.attend(call, i / tiles, first, std::min(kernels.tile_rows, queries - first));
    }
  });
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
  return simd::ActiveAttentionKernels().head_floats(shape_.head_dim, context);
}

size_t AttentionOp::ScratchFloats(size_t context) const {
  return shape_.causal ? 0 : shape_.kv_heads * HeadFloats(context);
}

size_t AttentionOp::CacheFloats(size_t context) const {
  return shape_.causal ? shape_.kv_heads * HeadFloats(context) : 0;
}

void AttentionOp::Run(const OpCall& call) const {
  const Tensor& q = call.inputs[0];
  const Tensor& k = call.inputs[1];
  const Tensor& v = call.inputs[2];
  const Tensor& y = call.outputs[0];
  size_t row = 0;
  for (const size_t length : call.lengths) {
    RunSequence(
        {shape_, call.position, length, q.Row(row), q.stride, k.Row(row), k.stride, v.Row(row),
         v.stride, y.Row(row), y.stride, shape_.causal ? call.cache : call.scratch,
         HeadFloats(shape_.causal ? call.context : length)},
        call.pool);
    row += length;
  }
}

}  // namespace fusenorm
