// Attention: validate, shard, call the kernel. Each throws Failure, before it writes anything, if
// an argument is wrong. The public attention.h has the contracts.

#ifndef FUSENORM_RUNTIME_OPS_ATTENTION_H_
#define FUSENORM_RUNTIME_OPS_ATTENTION_H_

#include <cstddef>
#include <span>

#include "fusenorm/attention.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

size_t AttentionScratchBytes(const fusenorm_attention_args& args);
size_t AttentionWorkspaceBytes(const fusenorm_attention_args& args, size_t threads);

void RunAttention(const fusenorm_attention_args& args, Pool* pool);
void RunAttentionShard(const fusenorm_attention_args& args, size_t index, size_t count);
void FinishAttentionShard(const fusenorm_attention_args& args, size_t index, size_t count);

// Self-attention within each of several sequences, whose tokens `args` has end to end, with no
// mask. `keys`, unless null, says how many of each one's first tokens are keys.
void RunAttentionOfEach(const fusenorm_attention_args& args, std::span<const size_t> lengths,
                        const size_t* keys, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_ATTENTION_H_
