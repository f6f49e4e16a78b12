// A thread that may fail to start, a count of how many can, and where they run.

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

// The core that the calling thread is on; negative if the system does not say.
int CurrentCore();
// Moves the calling thread to another of the cores that it may use, if there is one, and leaves its
// affinity as it was.
void LeaveCore(int core);

// How many more threads, up to `count`, the system allows at once. It finds out by starting them.
size_t StartableThreads(size_t count, size_t stack_bytes);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_THREAD_H_
