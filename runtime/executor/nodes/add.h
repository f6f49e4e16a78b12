// The residual add.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ADD_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ADD_H_

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/pointwise.h"

namespace fusenorm {

class AddOp final : public Op {
 public:
  const char* name() const override { return "add"; }
  bool IsNorm() const override { return true; }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    const ValueType row = ValueType::Floats(inputs[0].cols);
    RequireInputs(inputs, {row, row});
    return {row};
  }

  void Run(const OpCall& call) const override {
    RunAdd(call.inputs[0], call.inputs[1], call.tokens, call.outputs[0], call.pool);
  }
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ADD_H_
