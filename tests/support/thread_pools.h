// Hosts' parallel-for functions, and pools that show how work is shared.

#ifndef FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_
#define FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <vector>

#include "fusenorm/fusenorm.hpp"
#include "runtime/parallel/shard.h"

namespace fusenorm::test {

// Runs body(0) to body(count - 1), each on a thread of its own, and waits for them. Not by
// std::jthread, which libc++ before version 20 lacks.
template <typename Body>
void RunOnThreads(size_t count, const Body& body) {
  std::vector<std::future<void>> threads(count);
  for (size_t i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, body, i);
  for (std::future<void>& thread : threads) thread.get();
}

// Each task on a thread of its own, which ThreadSanitizer can follow.
inline void OnNewThreads(void* /*host*/, size_t count, fusenorm_task task, void* context) {
  RunOnThreads(count, [=](size_t i) { task(context, i); });
}

// The tasks in reverse. `host`, unless null, is a size_t that counts them.
inline void Backwards(void* host, size_t count, fusenorm_task task, void* context) {
  if (host != nullptr) *static_cast<size_t*>(host) += count;
  while (count-- > 0) task(context, count);
}

// Gives each of the pool's threads a task that waits for all the others to start, and returns how
// many were running together. A helper that leaves just as a job is posted is called back only
// after a task has ended, so it tries more than once.
inline size_t ThreadsAtOnce(
    Pool* pool, const std::function<void()>& each = [] {}) {
  size_t most = 0;
  for (int tries = 0; tries < 30 && most < pool->threads; ++tries) {
    std::atomic<size_t> started = 0;
    std::atomic<size_t> together = pool->threads;
    ForEachShard(pool, pool->threads, 1'000'000'000, [&](size_t) {
      each();
      ++started;
      for (int waits = 0; started < pool->threads && together == pool->threads; ++waits) {
        if (waits == 500) together = started.load();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    most = std::max<size_t>(most, together);
  }
  return most;
}

// Finds any work worth sharding, and runs the shards backwards on the calling thread.
class EagerPool final : public Pool {
 public:
  explicit EagerPool(size_t threads) : Pool(threads, /*min_shard_nanos=*/1) {}
  void Run(const Job& job) override {
    most_tasks_ = std::max(most_tasks_, job.count);
    for (size_t i = job.count; i-- > 0;) job.task(job.context, i);
  }
  size_t most_tasks() const { return most_tasks_; }

 private:
  size_t most_tasks_ = 1;
};

// A wrapped pool that runs tasks backwards, and keeps the most that any one parallel-for had.
class CountingPool {
 public:
  explicit CountingPool(size_t threads) : pool_(Count, this, threads) {}
  fusenorm_pool* get() const { return pool_; }
  size_t most_tasks() const { return most_tasks_; }

 private:
  static void Count(void* self, size_t count, fusenorm_task task, void* context) {
    size_t& most = static_cast<CountingPool*>(self)->most_tasks_;
    most = std::max(most, count);
    Backwards(nullptr, count, task, context);
  }

  ThreadPool pool_;
  size_t most_tasks_ = 1;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_
