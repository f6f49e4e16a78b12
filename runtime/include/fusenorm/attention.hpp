// Header-only C++20 over attention.h: exceptions for statuses.

#ifndef FUSENORM_ATTENTION_HPP_
#define FUSENORM_ATTENTION_HPP_

#include <cstddef>

#include "fusenorm/attention.h"
#include "fusenorm/fusenorm.hpp"

namespace fusenorm {

inline size_t ScratchBytes(const fusenorm_attention_args& args) {
  size_t bytes = 0;
  Check(fusenorm_attention_scratch_bytes(&args, &bytes));
  return bytes;
}

inline size_t WorkspaceBytes(const fusenorm_attention_args& args, size_t threads) {
  size_t bytes = 0;
  Check(fusenorm_attention_workspace_bytes(&args, threads, &bytes));
  return bytes;
}

inline void Run(const fusenorm_attention_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_attention(&args, pool));
}
inline void RunShard(const fusenorm_attention_args& args, size_t index, size_t count) {
  Check(fusenorm_run_attention_shard(&args, index, count));
}
inline void FinishShard(const fusenorm_attention_args& args, size_t index, size_t count) {
  Check(fusenorm_finish_attention_shard(&args, index, count));
}

}  // namespace fusenorm

#endif  // FUSENORM_ATTENTION_HPP_
