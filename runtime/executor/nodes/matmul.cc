#include "runtime/executor/nodes/matmul.h"

#include <algorithm>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

// Roughly what one core does in a nanosecond.
constexpr size_t kBytesPerNano = 16;
constexpr size_t kProductsPerNano = 40;
// Rows are split only when there are too few panels to go round, and not finer than this.
constexpr size_t kMinShardRows = 24;

}  // namespace

std::string MatmulOp::Details() const {
  constexpr const char* kTypes[] = {"f32", "f16", "bf16"};
  constexpr const char* kActivations[] = {
      " gelu", " gelu_tanh", " quick_gelu", " silu", " relu", " soft_cap", ""};
  return std::string(kTypes[weights_.type]) + (weights_.bias.empty() ? "" : " bias") +
         (weights_.gated ? " gated" : "") + kActivations[static_cast<size_t>(activation_)];
}

std::vector<ValueType> MatmulOp::OutputTypes(std::span<const ValueType> inputs) const {
  RequireInputs(inputs, {ValueType::Floats(weights_.inputs)});
  return {ValueType::Floats(weights_.outputs)};
}

void MatmulOp::Run(const OpCall& call) const {
  const simd::MatmulKernels& kernels = simd::ActiveMatmulKernels();
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  const size_t panels = weights_.panels;
  const size_t products = call.tokens * panels * weights_.panel_cols * weights_.inputs;
  const size_t nanos = std::max(weights_.Bytes() / kBytesPerNano, products / kProductsPerNano);
  const size_t shards =
      ShardCount(call.pool, panels * std::max<size_t>(1, call.tokens / kMinShardRows), nanos);
  const size_t across = std::min(shards, panels);
  const size_t down = shards / across;
  ForEachShard(call.pool, across * down, nanos, [&](size_t shard) {
    const Range rows = ShardOf(call.tokens, shard % down, down);
    // Unlike ShardOf, this spreads the larger shards evenly among the threads.
    const size_t first_panel = shard / down * panels / across;
    const size_t end_panel = (shard / down + 1) * panels / across;
    kernels.multiply({.x = x.Row(rows.begin),
                      .x_stride = x.stride,
                      .rows = rows.end - rows.begin,
                      .depth = weights_.inputs,
                      .weights = weights_.data,
                      .type = weights_.type,
                      .bias = weights_.bias.empty() ? nullptr : weights_.bias.data(),
                      .activation = activation_,
                      .cap = cap_,
                      .gated = weights_.gated,
                      .y = y.Row(rows.begin),
                      .y_stride = y.stride,
                      .cols = y.cols},
                     first_panel, end_panel);
  });
}

}  // namespace fusenorm
