// What the chains of flash attention and of unfused attention share: one call for each sequence.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_ATTENTION_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_ATTENTION_H_

#include <vector>

#include "fusenorm/attention.h"
#include "runtime/hosts/llama/chains/chain.h"

namespace fusenorm::llama {

// As flash attention's: q, k and v are [width, tokens, heads, sequences]. The others may be null.
struct AttentionOperands {
  const Tensor *q, *k, *v, *mask, *sinks, *indices;
  float scale, alibi, cap;

  // Whether the library can take them.
  bool AreKnown() const;
};

class Attention : public Chain {
 public:
  Attention(const AttentionOperands& operands, const Tensor* result);

  Staging StagingAs(fusenorm_type type) const override;
  size_t ScratchBytes() const override { return calls_.size() * scratch_each_; }
  size_t Phases() const override { return scratch_each_ != 0 ? 2 : 1; }
  size_t Shards(size_t threads) const override;
  void Run(size_t phase, size_t shard, size_t shards) const override;

 protected:
  // For operands that have a place only once the plan is whole.
  virtual void Locate(size_t /*sequence*/, fusenorm_attention_args& /*args*/) const {}

 private:
  std::vector<fusenorm_attention_args> calls_;
  std::vector<float> slopes_;
  size_t scratch_each_;
  size_t workspace_bytes_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_ATTENTION_H_
