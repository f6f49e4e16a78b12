#include "runtime/parallel/thread.h"

#ifdef __linux__
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <chrono>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace fusenorm {
namespace {

#ifdef __linux__
long ThreadId() { return syscall(SYS_gettid); }

// A thread still counts against a limit for a moment after it is joined; under a debugger, longer.
void WaitUntilGone(long id) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  while (syscall(SYS_tgkill, getpid(), id, 0) == 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
  }
}
#else
long ThreadId() { return 0; }
void WaitUntilGone(long /*id*/) {}
#endif

}  // namespace

Thread::Thread(size_t stack_bytes, std::function<void()> body) : body_(std::move(body)) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return;
  const auto run = [](void* thread) -> void* {
    static_cast<Thread*>(thread)->body_();
    return nullptr;
  };
  started_ = pthread_attr_setstacksize(&attributes, stack_bytes) == 0 &&
             pthread_create(&handle_, &attributes, run, this) == 0;
  pthread_attr_destroy(&attributes);
}

Thread::~Thread() {
  if (started_) pthread_join(handle_, nullptr);
}

#ifdef __linux__
int CurrentCore() { return sched_getcpu(); }

void LeaveCore(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}
#else
int CurrentCore() { return -1; }
void LeaveCore(int /*core*/) {}
#endif

size_t StartableThreads(size_t count, size_t stack_bytes) {
  std::vector<long> ids(count);
  size_t started = 0;
  {
    std::mutex gate;
    std::deque<Thread> threads;
    const std::lock_guard closed(gate);
    for (; started < count; ++started) {
      const auto wait = [&gate, &id = ids[started]] {
        id = ThreadId();
        const std::lock_guard passed(gate);
      };
      if (!threads.emplace_back(stack_bytes, wait).started()) break;
    }
  }
  for (size_t i = 0; i < started; ++i) WaitUntilGone(ids[i]);
  return started;
}

}  // namespace fusenorm
