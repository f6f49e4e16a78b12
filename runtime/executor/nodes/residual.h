// The residual add, the norm, and the two fused, as ops of a graph.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_RESIDUAL_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_RESIDUAL_H_

#include <utility>

#include "runtime/executor/nodes/op.h"

namespace fusenorm {

class AddOp final : public Op {
 public:
  explicit AddOp(size_t cols) : cols_(cols) {}

  const char* name() const override { return "add"; }
  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override;
  bool IsNorm() const override { return true; }
  void Run(const OpCall& call) const override;

 private:
  size_t cols_;
};

struct NormWeights {
  NormWeights() = default;
  NormWeights(fusenorm_kind kind, float eps, size_t cols, float weight_offset = 0)
      : kind(kind), eps(eps), cols(cols), weight_offset(weight_offset) {}

  fusenorm_kind kind = FUSENORM_LAYER_NORM;
  float eps = 0;
  size_t cols = 0;  // Of one group, which all groups of a row share the weights of.
  float weight_offset = 0;
  std::vector<float> weight;  // [cols], or empty.
  std::vector<float> bias;    // [cols], or empty.
};

class NormOp final : public Op {
 public:
  enum Form {
    kAlone,          // x to y.
    kAfterAdd,       // a and b to the norm of their sum.
    kAfterAddKeeps,  // The same, with the sum as a second output.
  };

  explicit NormOp(NormWeights weights, size_t groups = 1, Form form = kAlone)
      : weights_(std::move(weights)), groups_(groups), form_(form) {}

  Form form() const { return form_; }
  NormOp WithForm(Form form) const { return NormOp(weights_, groups_, form); }

  const char* name() const override { return form_ == kAlone ? "norm" : "add_norm"; }
  std::string Details() const override;
  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override;
  bool IsNorm() const override { return true; }
  void Run(const OpCall& call) const override;

 private:
  NormWeights weights_;
  size_t groups_;
  Form form_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_RESIDUAL_H_
