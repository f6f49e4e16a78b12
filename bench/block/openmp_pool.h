// fusenorm on OpenMP's threads, which ggml and PyTorch run on.

#ifndef FUSENORM_BENCH_BLOCK_OPENMP_POOL_H_
#define FUSENORM_BENCH_BLOCK_OPENMP_POOL_H_

#include <omp.h>

#include <memory>

#include "fusenorm/fusenorm.hpp"

namespace fusenorm::bench {

inline std::shared_ptr<ThreadPool> OpenMpPool(int threads) {
  const auto parallel_for = [](void* /*host*/, size_t count, fusenorm_task task, void* context) {
#pragma omp parallel for schedule(static)
    for (size_t i = 0; i < count; ++i) task(context, i);
  };
  return std::make_shared<ThreadPool>(+parallel_for, nullptr, threads);
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_BLOCK_OPENMP_POOL_H_
