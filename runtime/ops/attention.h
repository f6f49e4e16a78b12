// Self-attention over float32 rows, sharded. The caller has checked the arguments.

#ifndef FUSENORM_RUNTIME_OPS_ATTENTION_H_
#define FUSENORM_RUNTIME_OPS_ATTENTION_H_

#include <span>

#include "runtime/ops/tensor.h"
#include "runtime/parallel/pool.h"
#include "simd/attention/attention.h"

namespace fusenorm {

struct AttentionArgs {
  simd::AttentionShape shape;
  Tensor q, k, v, y;
  std::span<const size_t> lengths;  // Of the sequences, which lie end to end. One, if causal.
  size_t position;                  // Of each sequence's first token here.
  size_t context;                   // The most tokens in a sequence.
  // KeysAndValuesBytes of memory. If causal, it is the KV cache, and is kept between calls.
  std::byte* keys_and_values;
};

size_t KeysAndValuesBytes(const simd::AttentionShape& shape, size_t context);

void RunAttention(const AttentionArgs& args, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_ATTENTION_H_
