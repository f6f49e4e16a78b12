#include "runtime/executor/nodes/residual.h"

#include "runtime/ops/norm.h"
#include "runtime/parallel/shard.h"
#include "simd/pointwise/pointwise.h"

namespace fusenorm {
namespace {

template <class Operand>
Operand OperandOf(const Tensor& tensor) {
  return {tensor.data, FUSENORM_F32, tensor.stride * sizeof(float)};
}

fusenorm_input PerColumn(const std::vector<float>& values) {
  return {values.empty() ? nullptr : values.data(), FUSENORM_F32, 0};
}

}  // namespace

std::vector<ValueType> AddOp::OutputTypes(std::span<const ValueType> inputs) const {
  const ValueType row = ValueType::Floats(cols_);
  RequireInputs(inputs, {row, row});
  return {row};
}

void AddOp::Run(const OpCall& call) const {
  const auto add = simd::ActivePointwiseKernels().add;
  ForEachRange(call.pool, call.tokens, /*nanos=*/call.tokens * cols_ / 6, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      add(call.inputs[0].Row(token), call.inputs[1].Row(token), cols_, call.outputs[0].Row(token));
    }
  });
}

std::string NormOp::Details() const {
  return std::string(weights_.kind == FUSENORM_RMS_NORM ? "rms" : "layer") +
         (groups_ > 1 ? " groups=" + std::to_string(groups_) : "") +
         (weights_.weight_offset != 0 ? " weight_offset" : "");
}

std::vector<ValueType> NormOp::OutputTypes(std::span<const ValueType> inputs) const {
  const ValueType row = ValueType::Floats(groups_ * weights_.cols);
  RequireInputs(inputs, std::vector(form_ == kAlone ? 1 : 2, row));
  std::vector outputs(form_ == kAfterAddKeeps ? 2 : 1, row);
  return outputs;
}

void NormOp::Run(const OpCall& call) const {
  fusenorm_args args =
      fusenorm_args_init(weights_.kind, call.tokens, groups_ * weights_.cols, weights_.eps);
  args.groups = groups_;
  args.weight_cols = weights_.cols;
  args.weight = PerColumn(weights_.weight);
  args.bias = PerColumn(weights_.bias);
  args.weight_offset = weights_.weight_offset;
  args.x = OperandOf<fusenorm_input>(call.inputs.back());
  if (form_ != kAlone) args.residual = OperandOf<fusenorm_input>(call.inputs[0]);
  args.y = OperandOf<fusenorm_output>(call.outputs[0]);
  if (form_ == kAfterAddKeeps) args.sum = OperandOf<fusenorm_output>(call.outputs[1]);
  RunNorm(args, call.pool);
}

}  // namespace fusenorm
