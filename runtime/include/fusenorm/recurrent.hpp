// Header-only C++20 over recurrent.h: exceptions for statuses.

#ifndef FUSENORM_RECURRENT_HPP_
#define FUSENORM_RECURRENT_HPP_

#include <cstddef>

#include "fusenorm/fusenorm.hpp"
#include "fusenorm/recurrent.h"

namespace fusenorm {

inline void Run(const fusenorm_convolution_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_convolution(&args, pool));
}
inline void RunShard(const fusenorm_convolution_args& args, size_t index, size_t count) {
  Check(fusenorm_run_convolution_shard(&args, index, count));
}

inline void Run(const fusenorm_delta_net_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_delta_net(&args, pool));
}
inline void RunShard(const fusenorm_delta_net_args& args, size_t index, size_t count) {
  Check(fusenorm_run_delta_net_shard(&args, index, count));
}

}  // namespace fusenorm

#endif  // FUSENORM_RECURRENT_HPP_
