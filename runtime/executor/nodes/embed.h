// Looks each input up in its own table, and sums the rows found.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_EMBED_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_EMBED_H_

#include <utility>

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/look_up.h"

namespace fusenorm {

// A table may also be a product's weights, so that a tied head holds its weights once.
class EmbedOp final : public Op {
 public:
  explicit EmbedOp(std::vector<const simd::Matrix*> tables, float scale = 1)
      : tables_(std::move(tables)), scale_(scale) {}

  const char* name() const override { return "embed"; }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    RequireInputs(inputs, std::vector(tables_.size(), ValueType::Index()));
    return {ValueType::Floats(tables_[0]->inputs)};
  }

  // The caller has checked that the indices are within their tables.
  void Run(const OpCall& call) const override {
    RunLookUp(tables_, call.inputs, scale_, call.tokens, call.outputs[0], call.pool);
  }

 private:
  std::vector<const simd::Matrix*> tables_;
  float scale_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_EMBED_H_
