// A pool over the host's own parallel-for.

#include <memory>

#include "runtime/parallel/pool.h"

namespace fusenorm {
namespace {

// A host's fork and join is unknown to us; OpenMP's takes a microsecond or two.
constexpr size_t kMinShardNanos = 4000;

class HostPool final : public Pool {
 public:
  HostPool(fusenorm_parallel_for parallel_for, void* host, size_t threads)
      : Pool(threads, kMinShardNanos), parallel_for_(parallel_for), host_(host) {}

  void Run(const Job& job) override { parallel_for_(host_, job.count, job.task, job.context); }

 private:
  fusenorm_parallel_for parallel_for_;
  void* host_;
};

}  // namespace

std::unique_ptr<Pool> MakeHostPool(fusenorm_parallel_for parallel_for, void* host, size_t threads) {
  return std::make_unique<HostPool>(parallel_for, host, threads);
}

}  // namespace fusenorm
