// Self-attention from queries, keys and values. If causal, it keeps a KV cache between calls.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_

#include <algorithm>

#include "runtime/executor/nodes/op.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/pointwise.h"

namespace fusenorm {

// As in fusenorm_attention_args.
struct AttentionShape {
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_dim = 0;
  bool causal = false;
  size_t window = 0;
  float scale = 1;
  float soft_cap = 0;
};

class AttentionOp final : public Op {
 public:
  explicit AttentionOp(const AttentionShape& shape) : shape_(shape) {}

  const char* name() const override { return "attention"; }
  bool MixesTokens() const override { return true; }
  bool CanQuantize() const override { return shape_.head_dim % InfoOf(FUSENORM_Q8_0).values == 0; }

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
    constexpr size_t kMostKeysToSplit = 1 << 20;
    return shape_.causal ? AttentionScratchBytes(ArgsFor(1, std::min(context, kMostKeysToSplit)))
                         : 0;
  }
  // Keys and then values, each as float32 of [kv_heads, context, head_dim].
  size_t CacheBytes(size_t context) const override {
    return shape_.causal ? 2 * shape_.kv_heads * context * shape_.head_dim * sizeof(float) : 0;
  }

  void Run(const OpCall& call) const override {
    const auto heads_of = [](const Tensor& tensor) {
      return fusenorm_heads{tensor.data, tensor.type, tensor.stride, 0};
    };
    fusenorm_attention_args args = ArgsFor(call.tokens, call.position + call.tokens);
    args.q = heads_of(call.inputs[0]);
    args.y = call.outputs[0].output();
    if (!shape_.causal) {
      args.k = heads_of(call.inputs[1]);
      args.v = heads_of(call.inputs[2]);
      return RunAttentionOfEach(args, call.lengths, call.unpadded, call.pool);
    }
    args.k = Append(call, call.inputs[1], call.cache);
    args.v = Append(call, call.inputs[2], call.cache + CacheBytes(call.context) / 2);
    args.scratch = call.scratch;
    args.scratch_bytes = ScratchBytes(call.context);
    RunAttention(args, call.pool);
  }

 private:
  fusenorm_attention_args ArgsFor(size_t queries, size_t keys) const {
    fusenorm_attention_args args =
        fusenorm_attention_args_init(queries, keys, shape_.heads, shape_.head_dim);
    args.kv_heads = shape_.kv_heads;
    args.causal = shape_.causal ? 1 : 0;
    args.window = shape_.window;
    args.scale = shape_.scale;
    args.soft_cap = shape_.soft_cap;
    return args;
  }

  // Stores the call's keys or values in their half of the cache, and returns all that it holds.
  fusenorm_heads Append(const OpCall& call, const Tensor& fresh, std::byte* half) const {
    const size_t dim = shape_.head_dim;
    RunSplitHeads(fresh, call.tokens, dim, reinterpret_cast<float*>(half) + call.position * dim,
                  call.context * dim, call.pool);
    return {half, FUSENORM_F32, dim * sizeof(float), call.context * dim * sizeof(float)};
  }

  AttentionShape shape_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_ATTENTION_H_
