// A thread that may fail to start, and a count of how many can.

#ifndef FUSENORM_RUNTIME_PARALLEL_THREAD_H_
#define FUSENORM_RUNTIME_PARALLEL_THREAD_H_

#include <pthread.h>

#include <cstddef>
#include <functional>

namespace fusenorm {

class Thread {
 public:
  // Runs `body`, which must not throw, unless the system refuses. std::thread cannot set the size
  // of its stack, and musl's default is too small for a norm.
  Thread(size_t stack_bytes, std::function<void()> body);
  ~Thread();  // Waits for it.
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  bool started() const { return started_; }

 private:
  std::function<void()> body_;
  pthread_t handle_{};
  bool started_ = false;
};

// How many more threads, up to `count`, the system allows at once. It finds out by starting them.
size_t StartableThreads(size_t count, size_t stack_bytes);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_THREAD_H_
