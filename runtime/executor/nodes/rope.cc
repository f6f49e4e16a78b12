#include "runtime/executor/nodes/rope.h"

#include <cmath>

#include "runtime/parallel/shard.h"
#include "simd/pointwise/pointwise.h"

namespace fusenorm {

std::vector<ValueType> RopeAnglesOp::OutputTypes(std::span<const ValueType> inputs) const {
  RequireInputs(inputs, {ValueType::Index()});
  return {ValueType::Floats(2 * frequencies_.size())};
}

void RopeAnglesOp::Run(const OpCall& call) const {
  const size_t half = frequencies_.size();
  ForEachRange(call.pool, call.tokens, /*nanos=*/call.tokens * half * 20, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      const auto position = static_cast<float>(call.inputs[0].Index(token));
      float* row = call.outputs[0].Row(token);
      for (size_t j = 0; j < half; ++j) {
        // Rounded to float32, as it was when the models were trained.
        const double angle = position * frequencies_[j];
        row[j] = static_cast<float>(std::cos(angle));
        row[half + j] = static_cast<float>(std::sin(angle));
      }
    }
  });
}

std::vector<ValueType> RopeOp::OutputTypes(std::span<const ValueType> inputs) const {
  RequireInputs(inputs, {ValueType::Floats(heads_ * head_dim_), ValueType::Floats(head_dim_)});
  return {inputs[0]};
}

void RopeOp::Run(const OpCall& call) const {
  const auto rotate = simd::ActivePointwiseKernels().rotate;
  const size_t nanos = call.tokens * heads_ * head_dim_ / 4;
  ForEachRange(call.pool, call.tokens, nanos, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      rotate(call.inputs[0].Row(token), call.inputs[1].Row(token), heads_, head_dim_ / 2,
             call.outputs[0].Row(token));
    }
  });
}

}  // namespace fusenorm
