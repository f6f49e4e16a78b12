// Hosts' parallel-for functions, to wrap as pools.

#ifndef FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_
#define FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_

#include <cstddef>
#include <future>
#include <vector>

#include "fusenorm/fusenorm.h"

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

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_THREAD_POOLS_H_
