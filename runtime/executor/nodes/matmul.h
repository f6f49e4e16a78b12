// y = activation(x * weights^T + bias), or its gated form.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_MATMUL_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_MATMUL_H_

#include "runtime/executor/models/weight_store.h"
#include "runtime/executor/nodes/op.h"
#include "simd/matmul/matmul.h"

namespace fusenorm {

using simd::Activation;

class MatmulOp final : public Op {
 public:
  // `cap` is for Activation::kSoftCap.
  explicit MatmulOp(const PackedMatrix* weights, Activation activation = Activation::kNone,
                    float cap = 0)
      : weights_(*weights), activation_(activation), cap_(cap) {}

  const char* name() const override { return "matmul"; }
  std::string Details() const override;
  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override;
  void Run(const OpCall& call) const override;

 private:
  const PackedMatrix& weights_;
  Activation activation_;
  float cap_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_MATMUL_H_
