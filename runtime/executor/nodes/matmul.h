// y = activation(x * weights^T + bias), or its gated form.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_MATMUL_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_MATMUL_H_

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/matmul.h"

namespace fusenorm {

using simd::Activation;

struct Linear : simd::PackedMatrix {
  std::vector<float> bias;  // [rows()], or empty.
};

class MatmulOp final : public Op {
 public:
  // `cap` is for Activation::kSoftCap.
  explicit MatmulOp(const Linear* weights, Activation activation = Activation::kNone, float cap = 0)
      : weights_(*weights), activation_(activation), cap_(cap) {}

  const char* name() const override { return "matmul"; }

  std::string Details() const override {
    constexpr const char* kActivations[] = {
        " gelu", " gelu_tanh", " quick_gelu", " silu", " relu", " soft_cap", ""};
    return std::string(InfoOf(weights_.kernel->weight_type).name) +
           (weights_.bias.empty() ? "" : " bias") + (weights_.gated ? " gated" : "") +
           kActivations[static_cast<size_t>(activation_)];
  }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, {{weights_.kernel->input_type, weights_.inputs}});
    return {ValueType::Floats(weights_.outputs)};
  }

  void Run(const OpCall& call) const override {
    const Tensor& x = call.inputs[0];
    const Tensor& y = call.outputs[0];
    RunMatmul({.weights = &weights_,
               .bias = weights_.bias.empty() ? nullptr : weights_.bias.data(),
               .activation = activation_,
               .cap = cap_,
               .rows = call.tokens,
               .x = x.data,
               .x_stride = x.stride,
               .y = y.Row(0),
               .y_stride = y.stride},
              call.pool);
  }

 private:
  const Linear& weights_;
  Activation activation_;
  float cap_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_MATMUL_H_
