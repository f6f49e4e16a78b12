// The C entry point that needs oneTBB, kept out of fusenorm::kernels.

#include "runtime/api/guard.h"
#include "runtime/parallel/pool.h"

fusenorm_status fusenorm_pool_create(size_t threads, fusenorm_pool** pool) {
  return fusenorm::Guard([&] {
    fusenorm::RequireNonNull(pool, "pool");
    const size_t available = fusenorm::AvailableThreads();
    *pool =
        fusenorm::MakeOwnPool(threads == 0 || threads > available ? available : threads).release();
  });
}
