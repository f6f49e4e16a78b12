// The kinds of chain, and of operand, that self_test.h has found to agree with this ggml. No other
// is taken.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_KINDS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_KINDS_H_

#include <cstdint>

namespace fusenorm::llama {

enum class Kind {
  kNorm,
  kRope,
  kMultimodalRope,
  kProduct,
  kGlu,
  kExperts,
  kExpertBias,
  kWeightedSum,
  kAttention,
  kSinks,
  kKeyIndices,
  kUnfusedAttention,
  kGatedNorm,
  kConvolution,
  kDeltaNet
};

// Set once, before anything is wrapped.
inline uint32_t proven_kinds = 0;

constexpr uint32_t BitOf(Kind kind) { return 1u << static_cast<int>(kind); }
inline bool IsProven(Kind kind) { return (proven_kinds & BitOf(kind)) != 0; }

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_KINDS_H_
