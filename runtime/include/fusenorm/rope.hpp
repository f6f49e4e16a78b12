// Header-only C++20 over rope.h: exceptions for statuses.

#ifndef FUSENORM_ROPE_HPP_
#define FUSENORM_ROPE_HPP_

#include <cstddef>

#include "fusenorm/fusenorm.hpp"
#include "fusenorm/rope.h"

namespace fusenorm {

inline void Run(const fusenorm_rope_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_rope(&args, pool));
}
inline void RunShard(const fusenorm_rope_args& args, size_t index, size_t count) {
  Check(fusenorm_run_rope_shard(&args, index, count));
}

}  // namespace fusenorm

#endif  // FUSENORM_ROPE_HPP_
