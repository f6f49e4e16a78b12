// Self-attention from queries, keys and values. If causal, it keeps a KV cache between calls.

#ifndef FUSENORM_OPS_ATTENTION_OP_H_
#define FUSENORM_OPS_ATTENTION_OP_H_

#include "attention_kernels.h"
#include "op.h"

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

#endif  // FUSENORM_OPS_ATTENTION_OP_H_
