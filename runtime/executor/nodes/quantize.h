// Float32 rows to Q8_0, for a product with quantized weights.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_QUANTIZE_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_QUANTIZE_H_

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/packing.h"

namespace fusenorm {

class QuantizeOp final : public Op {
 public:
  const char* name() const override { return "quantize"; }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, {ValueType::Floats(inputs[0].cols)});
    return {ValueType::Quantized(inputs[0].cols)};
  }

  void Run(const OpCall& call) const override {
    RunConvert(call.tokens, call.inputs[0].cols, call.inputs[0].input(), call.outputs[0].output(),
               call.pool);
  }
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_QUANTIZE_H_
