// C entry points for pools, apart from the one that needs oneTBB.

#include "runtime/api/guard.h"
#include "runtime/parallel/pool.h"

fusenorm_status fusenorm_pool_wrap(fusenorm_parallel_for parallel_for, void* host, size_t threads,
                                   fusenorm_pool** pool) {
  return fusenorm::Guard([&] {
    fusenorm::RequireNonNull(reinterpret_cast<void*>(parallel_for), "parallel_for");
    fusenorm::RequireNonNull(pool, "pool");
    if (threads == 0) {
      fusenorm::Fail(FUSENORM_INVALID_ARGUMENT, "threads is 0: pass how many the host has");
    }
    *pool = fusenorm::MakeHostPool(parallel_for, host, threads).release();
  });
}

size_t fusenorm_pool_threads(const fusenorm_pool* pool) {
  return pool == nullptr ? 1 : pool->threads;
}

void fusenorm_pool_destroy(fusenorm_pool* pool) { delete pool; }
