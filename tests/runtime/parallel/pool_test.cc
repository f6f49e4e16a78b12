// Pools: every way to run gives the same bits, from wherever it is called.
//
// The suites whose names start with Tbb are left out under ThreadSanitizer, which cannot see into a
// prebuilt oneTBB.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "fusenorm/fusenorm.hpp"
#include "runtime/parallel/job_slot.h"
#include "tests/support/float_modes.h"
#include "tests/support/norm_reference.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

// Long enough to shard, with subnormal rows that show a thread's floating-point mode.
struct Work {
  Work() {
    Seeded random(1);
    problem.x = Noise(random, FUSENORM_F32, 61 * problem.cols);
    problem.residual = Noise(random, FUSENORM_F32, 61 * problem.cols);
    for (size_t i = 0; i < problem.x.values.size(); ++i) {
      if (i / problem.cols % 20 != 0) continue;
      problem.x.values[i] *= 1e-40f;
      problem.residual.values[i] = 0;
    }
    problem.sum_type = FUSENORM_F32;
    expected = Solve(problem);
  }

  bool RightOn(fusenorm_pool* pool) const {
    const auto run = [pool](const fusenorm_args& args) { return fusenorm_run(&args, pool); };
    return Solve(problem, {.sum = Replaces::kResidual, .run = run}) == expected;
  }

  void ExpectRightFromManyThreads(fusenorm_pool* pool) const {
    RunOnThreads(12, [&](size_t /*caller*/) {
      for (int i = 0; i < 3; ++i) EXPECT_TRUE(RightOn(pool));
    });
  }

  Problem problem{FUSENORM_LAYER_NORM, 1001, {}, 0};
  Outputs expected;
};

const Work& TheWork() {
  static const Work kWork;
  return kWork;
}

TEST(HostPool, TasksInAnyOrderGiveTheSameBits) {
  EXPECT_EQ(Violation(TheWork().problem, TheWork().expected), "");
  size_t tasks = 0;
  EXPECT_TRUE(TheWork().RightOn(ThreadPool(Backwards, &tasks, 3)));
  EXPECT_GE(tasks, 3u);
}

TEST(HostPool, SmallCallRunsInline) {
  size_t tasks = 0;
  std::vector<float> x(4 * 64, 3);
  RmsNorm(x, 64, {}, x, 0, ThreadPool(Backwards, &tasks, 8));
  EXPECT_THAT(x, testing::Each(testing::FloatEq(1)));
  EXPECT_EQ(tasks, 0u);
}

TEST(HostPool, HostThreadsFloatModeLeavesTheBits) {
  const auto odd = [](void* host, size_t count, fusenorm_task task, void* context) {
    const OddFloatMode mode;
    Backwards(host, count, task, context);
    EXPECT_TRUE(OddFloatMode::InForce());
  };
  EXPECT_TRUE(TheWork().RightOn(ThreadPool(odd, nullptr, 4)));
}

TEST(HostPool, ServesManyCallersAtOnce) {
  TheWork().ExpectRightFromManyThreads(ThreadPool(OnNewThreads, nullptr, 3));
}

TEST(HostPool, RefusesBadArguments) {
  fusenorm_pool* pool = nullptr;
  EXPECT_EQ(fusenorm_pool_wrap(nullptr, nullptr, 2, &pool), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(fusenorm_pool_wrap(Backwards, nullptr, 0, &pool), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(fusenorm_pool_wrap(Backwards, nullptr, 2, nullptr), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(pool, nullptr);
}

TEST(Shards, HostsOwnThreadsGiveTheSameBits) {
  const auto run = [](const fusenorm_args& args) {
    RunOnThreads(5, [&args](size_t i) { RunShard(args, i, 5); });
    return FUSENORM_OK;
  };
  EXPECT_TRUE(Solve(TheWork().problem, {.y = Replaces::kX, .run = run}) == TheWork().expected);
}

TEST(JobSlot, RunsEachTaskOnceWhateverHelpersDo) {
  constexpr size_t kSeats = 4;
  JobSlot slot;
  slot.Reserve(kSeats);
  const fusenorm_task task = [](void* runs, size_t i) {
    ++static_cast<int*>(runs)[i];
    if (i == 0) std::this_thread::yield();
  };
  const auto run_jobs = [&] {
    for (size_t job = 0; job < 300; ++job) {
      std::vector<int> runs(2 + job % 11);
      ASSERT_TRUE(slot.TryOpen({runs.size(), task, runs.data(), 0}, std::min(kSeats, runs.size())));
      ASSERT_FALSE(slot.TryOpen({}, 1));
      slot.Work(0, [] {});
      slot.Close();
      ASSERT_THAT(runs, testing::Each(1));
    }
  };
  std::atomic<size_t> seated = 0;
  std::atomic<bool> done = false;
  RunOnThreads(kSeats, [&](size_t seat) {
    ++seated;
    if (seat == 0) {
      while (seated < kSeats) std::this_thread::yield();
      run_jobs();
      done = true;
    }
    for (uint64_t last_job = 0; !done; std::this_thread::yield()) slot.Help(seat, last_job);
  });
}

TEST(TbbPool, AnyThreadCountGivesTheSameBitsAndPrintsNothing) {
  testing::internal::CaptureStderr();
  for (const size_t threads : {0, 1, 2, 1000}) {
    const ThreadPool pool(threads);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(TheWork().RightOn(pool));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

// Each task waits for the other to start, which takes two threads.
TEST(TbbPool, WorkersTakePartInTheDefaultFloatMode) {
  const ThreadPool pool = [] {
    const OddFloatMode mode;
    return ThreadPool(2);
  }();
  if (pool.threads() < 2) GTEST_SKIP() << "this process may use one core";
  std::atomic<int> started = 0;
  ForEachShard(pool, 2, 1'000'000, [&](size_t) {
    EXPECT_FALSE(OddFloatMode::InForce());
    ++started;
    for (int waits = 0; started < 2 && waits < 30'000; ++waits) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(started, 2);
  });
}

TEST(TbbPool, ServesManyCallersAtOnce) { TheWork().ExpectRightFromManyThreads(ThreadPool(2)); }

TEST(TbbPool, WorksInsideAHostsTaskEvenOnceThatIsCancelled) {
  const ThreadPool shared(2);
  TheWork();
  tbb::task_group_context context;
  const auto body = [&](int i) {
    if (i == 1) context.cancel_group_execution();
    EXPECT_TRUE(TheWork().RightOn(shared));
    EXPECT_TRUE(TheWork().RightOn(ThreadPool(2)));
  };
  tbb::parallel_for(0, 4, body, context);
  EXPECT_TRUE(context.is_group_execution_cancelled());
}

TEST(TbbPool, KeepsToAHostsLimitOnThreads) {
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 1);
  EXPECT_EQ(ThreadPool(2).threads(), 1u);
}

TEST(TbbPool, ForkedChildCanUseDestroyAndCreatePools) {
  auto pool = std::make_unique<ThreadPool>(2);
  for (const int idle_milliseconds : {0, 20}) {
    ForEachShard(*pool, 2, 1'000'000, [](size_t) {});
    std::this_thread::sleep_for(std::chrono::milliseconds(idle_milliseconds));
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      std::atomic<int> tasks = 0;
      ForEachShard(*pool, 8, 1'000'000, [&](size_t) { ++tasks; });
      const bool inherited = tasks == 8 && TheWork().RightOn(*pool);
      pool.reset();
      _exit(inherited && TheWork().RightOn(ThreadPool(2)) ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace fusenorm::test
