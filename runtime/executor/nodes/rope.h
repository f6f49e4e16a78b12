// The rotary embedding, in two ops: layers share the angles, and each rotates by them.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_

#include <utility>

#include "runtime/executor/nodes/op.h"

namespace fusenorm {

// Positions to their cosines, then their sines. No table is kept, so any context costs the same.
class RopeAnglesOp final : public Op {
 public:
  explicit RopeAnglesOp(std::vector<float> frequencies) : frequencies_(std::move(frequencies)) {}

  const char* name() const override { return "rope_angles"; }
  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override;
  void Run(const OpCall& call) const override;

 private:
  std::vector<float> frequencies_;
};

// Heads and angles to rotated heads.
class RopeOp final : public Op {
 public:
  RopeOp(size_t heads, size_t head_dim) : heads_(heads), head_dim_(head_dim) {}

  const char* name() const override { return "rope"; }
  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override;
  void Run(const OpCall& call) const override;

 private:
  size_t heads_;
  size_t head_dim_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ROPE_H_
