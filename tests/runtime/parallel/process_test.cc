// The pool in a process that is short of threads, that forks, or that makes pools without end. Each
// test has a new process, in which oneTBB has yet to start. This file replaces pthread_create, so
// it is for glibc alone, and not for sanitizers.

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <oneapi/tbb/global_control.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <optional>

#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using Start = void* (*)(void*);

std::atomic<int> free_threads = 1000;

// Runs `body` in a new process, where oneTBB may use 8 threads whatever the machine has.
void ExpectInNewProcess(const std::function<bool()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    alarm(120);
    // On another thread, so that this one has nothing of oneTBB's but what the pool leaves there.
    std::optional<tbb::global_control> allowed;
    std::thread([&] { allowed.emplace(tbb::global_control::max_allowed_parallelism, 8); }).join();
    _exit(body() ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "^$");
}

class ThreadLimit : public testing::TestWithParam<std::tuple<size_t, int, size_t>> {};

TEST_P(ThreadLimit, GivesSmallerPoolsThatWork) {
  ExpectInNewProcess([] {
    const auto [wanted, allowed, expected] = GetParam();
    free_threads = allowed;
    const std::unique_ptr<Pool> first = MakeOwnPool(wanted);
    const std::unique_ptr<Pool> second = MakeOwnPool(wanted);
    bool right = first->threads == expected;
    for (int i = 0; i < 5; ++i) {
      for (Pool* pool : {first.get(), second.get()}) right &= ThreadsAtOnce(pool) == pool->threads;
    }
    return right;
  });
}

// Threads wanted, threads that can start, and the pool's size. Of what its own thread leaves, a
// pool that cannot have all it wants takes half.
INSTANTIATE_TEST_SUITE_P(Each, ThreadLimit,
                         testing::Values(std::tuple(8, 2, 2), std::tuple(3, 1, 2),
                                         std::tuple(8, 0, 1), std::tuple(8, 5, 4),
                                         std::tuple(8, 7, 8), std::tuple(4, 4, 4)));

void UsePool(size_t threads) {
  ForEachShard(MakeOwnPool(threads).get(), threads, 1'000'000'000, [](size_t) {});
}

TEST(Process, MemoryStaysFlatOverManyPoolsOnOneCore) {
  ExpectInNewProcess([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) != 0) return false;
    const auto cycle = [](int count) {
      for (int i = 0; i < count; ++i) UsePool(2 + i % 3);
      return static_cast<ptrdiff_t>(mallinfo2().uordblks);
    };
    const ptrdiff_t before = cycle(100);
    return cycle(3000) - before < 200'000;
  });
}

TEST(Process, ChildExitsThoughAnotherThreadWasMakingPools) {
  ExpectInNewProcess([] {
    const ThreadPool in_use;
    UsePool(4);
    std::fflush(stdout);  // Or each child would print it again.
    std::atomic<bool> done = false;
    std::thread maker([&] {
      for (size_t i = 0; !done; ++i) UsePool(2 + i % 4);
    });
    int status = 0;
    for (int i = 0; i < 1800 && status == 0; ++i) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(20);
        UsePool(4);
        std::exit(0);
      }
      waitpid(child, &status, 0);
    }
    done = true;
    maker.join();
    return status == 0;
  });
}

}  // namespace
}  // namespace fusenorm::test

// Refuses a thread as a container's limit does: while too many are alive.
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             fusenorm::test::Start start,
                                                             void* argument) noexcept {
  using fusenorm::test::free_threads;
  using Call = std::pair<fusenorm::test::Start, void*>;
  if (free_threads.fetch_sub(1) <= 0) {
    ++free_threads;
    return EAGAIN;
  }
  const auto run = [](void* erased) {
    const std::unique_ptr<Call> call(static_cast<Call*>(erased));
    void* result = call->first(call->second);
    ++free_threads;
    return result;
  };
  const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return real(thread, attributes, run, new (std::nothrow) Call(start, argument));
}
