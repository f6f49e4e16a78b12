// Hosts' parallel-for functions, to wrap as pools.

#ifndef FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_
#define FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_

#include <cstddef>
#include <thread>
#include <vector>

#include "fusenorm/fusenorm.h"

namespace fusenorm::test {

// Each task on a thread of its own, which ThreadSanitizer can follow.
inline void OnNewThreads(void* /*host*/, size_t count, fusenorm_task task, void* context) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t i = 0; i < count; ++i) threads.emplace_back(task, context, i);
}

// The tasks in reverse. `host`, unless null, is a size_t that counts them.
inline void Backwards(void* host, size_t count, fusenorm_task task, void* context) {
  if (host != nullptr) *static_cast<size_t*>(host) += count;
  while (count-- > 0) task(context, count);
}

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_
