// The rotary embedding: heads and angles to rotated heads.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/pointwise.h"

namespace fusenorm {

class RopeOp final : public Op {
 public:
  RopeOp(size_t heads, size_t head_dim) : heads_(heads), head_dim_(head_dim) {}

  const char* name() const override { return "rope"; }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, {ValueType::Floats(heads_ * head_dim_), ValueType::Floats(head_dim_)});
    return {inputs[0]};
  }

  void Run(const OpCall& call) const override {
    RunRope(call.inputs[0], call.inputs[1], call.tokens, call.outputs[0], call.pool);
  }

 private:
  size_t heads_;
  size_t head_dim_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_
