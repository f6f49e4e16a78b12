// The rotary embedding: heads and angles to rotated heads, with or without their RMSNorm first.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_

#include <optional>
#include <utility>

#include "runtime/executor/nodes/norm.h"
#include "runtime/executor/nodes/op.h"
#include "runtime/ops/rope.h"

namespace fusenorm {

class RopeOp final : public Op {
 public:
  RopeOp(size_t heads, size_t head_dim, std::optional<NormWeights> norm = std::nullopt)
      : heads_(heads), head_dim_(head_dim), norm_(std::move(norm)) {}

  bool CanTake(const NormOp& norm) const {
    return !norm_ && norm.form() == NormOp::kAlone && norm.weights().IsPlainRms() &&
           norm.weights().cols == head_dim_;
  }
  RopeOp After(const NormOp& norm) const { return {heads_, head_dim_, norm.weights()}; }

  const char* name() const override { return norm_ ? "norm_rope" : "rope"; }
  bool IsNorm() const override { return norm_.has_value(); }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, {ValueType::Floats(heads_ * head_dim_), ValueType::Floats(head_dim_)});
    return {inputs[0]};
  }

  void Run(const OpCall& call) const override {
    fusenorm_rope_args args = fusenorm_rope_args_init(call.tokens, heads_, head_dim_, 0);
    args.no_norm = norm_ ? 0 : 1;
    if (norm_) {
      args.eps = norm_->eps;
      args.weight_offset = norm_->weight_offset;
      if (!norm_->weight.empty()) args.weight.data = norm_->weight.data();
    }
    args.x = call.inputs[0].input();
    args.cos = args.sin = call.inputs[1].input();
    args.sin.data = call.inputs[1].Row(0) + head_dim_ / 2;
    args.y = call.outputs[0].output();
    RunRope(args, call.pool);
  }

 private:
  size_t heads_;
  size_t head_dim_;
  std::optional<NormWeights> norm_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_
