// y = activation(x * weights^T + bias), or its gated form.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_PRODUCT_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_PRODUCT_H_

#include <algorithm>
#include <thread>

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/product.h"
#include "simd/product/product.h"

namespace fusenorm {

struct Linear : simd::Matrix {
  std::vector<float> bias;       // [outputs], or empty.
  const Linear* gate = nullptr;  // Of the same type and shape.

  fusenorm_matrix Public() const {
    return {sizeof(fusenorm_matrix), type, outputs, inputs, data, 0, stride};
  }
  fusenorm_input Bias() const { return {bias.empty() ? nullptr : bias.data(), FUSENORM_F32, 0}; }
};

class ProductOp final : public Op {
 public:
  // `cap` is for FUSENORM_APPLY_SOFT_CAP.
  explicit ProductOp(const Linear* weights, fusenorm_function activation = FUSENORM_APPLY_NOTHING,
                     float cap = 0)
      : weights_(*weights), activation_(activation), cap_(cap) {}

  fusenorm_type input_type() const { return simd::KernelFor(weights_.type).input_type; }

  const char* name() const override { return "matmul"; }
  bool CanQuantize() const override { return true; }

  std::string Details() const override {
    constexpr const char* kNames[] = {" gelu", " gelu_tanh", " quick_gelu",
                                      " silu", " relu",      " soft_cap"};
    const bool gated = weights_.gate != nullptr;
    const bool biased = !weights_.bias.empty() || (gated && !weights_.gate->bias.empty());
    return std::string(InfoOf(weights_.type).name) + (biased ? " bias" : "") +
           (gated ? " gated" : "") +
           (activation_ == FUSENORM_APPLY_NOTHING
                ? ""
                : kNames[static_cast<int>(activation_) - FUSENORM_APPLY_GELU]);
  }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, {{input_type(), weights_.inputs}});
    return {ValueType::Floats(weights_.outputs)};
  }

  // A session does not know its pools, so this is for a thread on each CPU.
  size_t ScratchBytes(size_t context) const override {
    static const size_t kCpus = std::max(std::thread::hardware_concurrency(), 1u);
    return ProductWorkspaceBytes(Args(*this, context).product, kCpus);
  }

  void Run(const OpCall& call) const override {
    Args all(*this, call.tokens);
    fusenorm_product_args& args = all.product;
    args.x = call.inputs[0].input();
    args.y = call.outputs[0].output();
    if (call.tokens > 1) {
      args.workspace_bytes =
          ProductWorkspaceBytes(args, call.pool == nullptr ? 1 : call.pool->threads);
      if (args.workspace_bytes <= ScratchBytes(call.context)) args.workspace = call.scratch;
    }
    RunProduct(args, call.pool);
  }

 private:
  // All but the rows' memory.
  struct Args {
    Args(const ProductOp& op, size_t rows)
        : weights(op.weights_.Public()), product(fusenorm_product_args_init(&weights, rows)) {
      product.x.type = op.input_type();
      product.bias = op.weights_.Bias();
      product.activation = op.activation_;
      product.soft_cap = op.cap_;
      if (op.weights_.gate == nullptr) return;
      gate = op.weights_.gate->Public();
      product.gate = &gate;
      product.gate_bias = op.weights_.gate->Bias();
    }

    fusenorm_matrix weights;
    fusenorm_matrix gate{};
    fusenorm_product_args product;
  };

  const Linear& weights_;
  fusenorm_function activation_;
  float cap_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_PRODUCT_H_
