// The interface that ops see of a thread pool, ours or a host's.

#ifndef FUSENORM_RUNTIME_PARALLEL_POOL_H_
#define FUSENORM_RUNTIME_PARALLEL_POOL_H_

#include <cstddef>
#include <memory>

#include "fusenorm/fusenorm.h"

namespace fusenorm {

// task(context, i) for each i in [0, count). Tasks are independent, and do not throw.
struct Job {
  size_t count;
  fusenorm_task task;
  void* context;
  size_t nanos;  // Roughly how long all of it takes one thread.
};

}  // namespace fusenorm

struct fusenorm_pool {
  fusenorm_pool(size_t threads, size_t min_shard_nanos)
      : threads(threads), min_shard_nanos(min_shard_nanos) {}
  virtual ~fusenorm_pool() = default;

  // Returns when every task has. Safe to call from several threads at once.
  virtual void Run(const fusenorm::Job& job) = 0;

  const size_t threads;
  const size_t min_shard_nanos;  // Less work than this is not worth handing to another thread.
};

namespace fusenorm {

using Pool = fusenorm_pool;

std::unique_ptr<Pool> MakeHostPool(fusenorm_parallel_for parallel_for, void* host, size_t threads);
// How many threads this process may use.
size_t AvailableThreads();
// Of at most `threads`, from 1 to what oneTBB may start, or fewer if the system refuses some.
std::unique_ptr<Pool> MakeOwnPool(size_t threads);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_POOL_H_
