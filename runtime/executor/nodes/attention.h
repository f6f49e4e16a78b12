// Self-attention from queries, keys and values. If causal, it keeps a KV cache between calls.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/attention.h"

namespace fusenorm {

using simd::AttentionShape;

class AttentionOp final : public Op {
 public:
  explicit AttentionOp(const AttentionShape& shape) : shape_(shape) {}

  const char* name() const override { return "attention"; }
  bool MixesTokens() const override { return true; }

  std::string Details() const override {
    return "heads=" + std::to_string(shape_.heads) +
           " kv_heads=" + std::to_string(shape_.kv_heads) + (shape_.causal ? " causal" : "") +
           (shape_.window != 0 ? " window=" + std::to_string(shape_.window) : "") +
           (shape_.soft_cap != 0 ? " soft_cap" : "");
  }

  std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const override {
    const ValueType queries = ValueType::Floats(shape_.heads * shape_.head_dim);
    const ValueType keys = ValueType::Floats(shape_.kv_heads * shape_.head_dim);
    RequireInputs(inputs, {queries, keys, keys});
    return {queries};
  }

  size_t ScratchBytes(size_t context) const override {
    return shape_.causal ? 0 : KeysAndValuesBytes(shape_, context);
  }
  size_t CacheBytes(size_t context) const override {
    return shape_.causal ? KeysAndValuesBytes(shape_, context) : 0;
  }

  void Run(const OpCall& call) const override {
    RunAttention(
        {shape_, call.inputs[0], call.inputs[1], call.inputs[2], call.outputs[0], call.lengths,
         call.position, call.context, shape_.causal ? call.cache : call.scratch},
        call.pool);
  }

 private:
  AttentionShape shape_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_
