// Self-attention from queries, keys and values. If causal, it keeps a KV cache between calls.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_

#include "runtime/executor/nodes/op.h"
#include "simd/attention/attention.h"

namespace fusenorm {

using simd::AttentionShape;

class AttentionOp final : public Op {
 public:
  explicit AttentionOp(const AttentionShape& shape) : shape_(shape) {}

  const char* name() const override { return "attention"; }
  std::string Details() const override;
  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override;
  size_t ScratchFloats(size_t context) const override;
  size_t CacheFloats(size_t context) const override;
  bool MixesTokens() const override { return true; }
  void Run(const OpCall& call) const override;

 private:
  size_t HeadFloats(size_t context) const;

  AttentionShape shape_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_
