// A norm, alone or fused with the add before it and an RMSNorm before that. A last output of Q8_0
// receives its result too.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_NORM_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_NORM_H_

#include <optional>
#include <utility>

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/norm.h"
#include "runtime/ops/pointwise.h"

namespace fusenorm {

struct NormWeights {
  NormWeights() = default;
  NormWeights(fusenorm_kind kind, float eps, size_t cols, float weight_offset = 0)
      : kind(kind), eps(eps), cols(cols), weight_offset(weight_offset) {}

  bool IsPlainRms() const { return kind == FUSENORM_RMS_NORM && bias.empty(); }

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

  const NormWeights& weights() const { return weights_; }

  // Whether it can take in `first`, the norm of the second addend.
  bool CanTake(const NormOp& first) const {
    return form_ != kAlone && !x_weight_ && groups_ == 1 && first.form_ == kAlone &&
           first.groups_ == 1 && first.weights_.IsPlainRms() &&
           first.weights_.eps == weights_.eps &&
           first.weights_.weight_offset == weights_.weight_offset;
  }
  NormOp After(const NormOp& first) const {
    NormOp both = *this;
    both.x_weight_ = first.weights_.weight;
    return both;
  }

  const char* name() const override {
    return form_ == kAlone ? "norm" : x_weight_ ? "norm_add_norm" : "add_norm";
  }
  bool IsNorm() const override { return true; }
  bool CanQuantize() const override { return true; }

  std::string Details() const override {
    return std::string(weights_.kind == FUSENORM_RMS_NORM ? "rms" : "layer") +
           (groups_ > 1 ? " groups=" + std::to_string(groups_) : "") +
           (weights_.weight_offset != 0 ? " weight_offset" : "");
  }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    const ValueType row = ValueType::Floats(groups_ * weights_.cols);
    RequireInputs(inputs, std::vector(form_ == kAlone ? 1 : 2, row));
    std::vector outputs(form_ == kAfterAddKeeps ? 2 : 1, row);
    return outputs;
  }

  void Run(const OpCall& call) const override {
    fusenorm_args args =
        fusenorm_args_init(weights_.kind, call.tokens, groups_ * weights_.cols, weights_.eps);
    args.groups = groups_;
    args.weight_cols = weights_.cols;
    if (!weights_.weight.empty()) args.weight.data = weights_.weight.data();
    if (!weights_.bias.empty()) args.bias.data = weights_.bias.data();
    args.weight_offset = weights_.weight_offset;
    args.x = call.inputs.back().input();
    args.x_norm = x_weight_ ? 1 : 0;
    if (x_weight_ && !x_weight_->empty()) args.x_weight.data = x_weight_->data();
    if (form_ != kAlone) args.residual = call.inputs[0].input();
    args.y = call.outputs[0].output();
    if (form_ == kAfterAddKeeps) args.sum = call.outputs[1].output();
    if (call.outputs.size() > 1 && call.outputs.back().type == FUSENORM_Q8_0) {
      return RunNormAndQuantize(args, call.outputs.back(), call.pool);
    }
    if (call.lone_row == nullptr) return RunNorm(args, call.pool);
    if (!*call.lone_row) call.lone_row->emplace(args);
    (*call.lone_row)->Run(RowPointers::Of(args), call.pool);
  }

 private:
  NormWeights weights_;
  size_t groups_;
  Form form_;
  std::optional<std::vector<float>> x_weight_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_NORM_H_
