// Header-only C++20 over backward.h: exceptions for statuses.

#ifndef FUSENORM_BACKWARD_HPP_
#define FUSENORM_BACKWARD_HPP_

#include <cstddef>

#include "fusenorm/backward.h"
#include "fusenorm/fusenorm.hpp"

namespace fusenorm {

inline void Run(const fusenorm_backward_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_backward(&args, pool));
}
inline void RunShard(const fusenorm_backward_args& args, size_t index, size_t count) {
  Check(fusenorm_run_backward_shard(&args, index, count));
}
inline void FinishShard(const fusenorm_backward_args& args, size_t index, size_t count) {
  Check(fusenorm_finish_backward_shard(&args, index, count));
}

inline size_t ScratchBytes(const fusenorm_backward_args& args) {
  size_t bytes = 0;
  Check(fusenorm_backward_scratch_bytes(&args, &bytes));
  return bytes;
}

}  // namespace fusenorm

#endif  // FUSENORM_BACKWARD_HPP_
