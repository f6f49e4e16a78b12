// Positions to the angles that the layers share. No table is kept, so any context costs the same.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_ANGLES_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_ANGLES_H_

#include <utility>

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/pointwise.h"

namespace fusenorm {

class RopeAnglesOp final : public Op {
 public:
  explicit RopeAnglesOp(std::vector<float> frequencies) : frequencies_(std::move(frequencies)) {}

  const char* name() const override { return "rope_angles"; }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, {ValueType::Index()});
    return {ValueType::Floats(2 * frequencies_.size())};
  }

  void Run(const OpCall& call) const override {
    RunRopeAngles(call.inputs[0], frequencies_, call.tokens, call.outputs[0], call.pool);
  }

 private:
  std::vector<float> frequencies_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_ANGLES_H_
