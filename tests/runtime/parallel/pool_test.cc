// Pools: every way to run gives the same bits, from wherever it is called.
//
// The suites whose names start with Tbb are left out under ThreadSanitizer, which cannot see into a
// prebuilt oneTBB.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <unistd.h>

#if !defined(_WIN32)
#include <sys/wait.h>
#endif

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "fusenorm/fusenorm.hpp"
#include "runtime/parallel/cpu_quota.h"
#include "runtime/parallel/job_slot.h"
#include "tests/support/float_modes.h"
#include "tests/support/norm_reference.h"
#include "tests/support/scratch_folder.h"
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
    for (uint64_t last_job = 0; !done; std::this_thread::yield()) slot.Help(seat, last_job, [] {});
  });
}

TEST(OwnPool, AnyThreadCountGivesTheSameBitsAndPrintsNothing) {
  testing::internal::CaptureStderr();
  for (const size_t threads : {1, 2}) {
    const ThreadPool pool(threads);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(TheWork().RightOn(pool));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

// Each task waits for the other to start, which takes two threads.
TEST(OwnPool, HelpersTakePartInTheDefaultFloatMode) {
  const ThreadPool pool = [] {
    const OddFloatMode mode;
    return ThreadPool(2);
  }();
  if (pool.threads() < 2) GTEST_SKIP() << "this process may use one core";
  EXPECT_EQ(ThreadsAtOnce(pool, [] { EXPECT_FALSE(OddFloatMode::InForce()); }), 2u);
}

// The estimate is the least that is shared at all, but the tasks turn out to be long.
TEST(OwnPool, WakesAHelperOnceItSeesThatTheWorkIsLong) {
  const std::unique_ptr<Pool> pool = MakeOwnPool(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> helped = false;
  ForEachShard(pool.get(), 30'000, 2 * pool->min_shard_nanos, [&](size_t) {
    if (std::this_thread::get_id() != caller) helped = true;
    if (!helped) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  EXPECT_TRUE(helped);
}

TEST(OwnPool, ServesManyCallersAtOnce) { TheWork().ExpectRightFromManyThreads(ThreadPool(2)); }

// Many short jobs, so that helpers join, leave and sleep while slots open and close.
TEST(OwnPool, RunsEachTaskOnceForManyCallers) {
  const std::unique_ptr<Pool> pool = MakeOwnPool(2);
  std::vector<std::thread> callers(10);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (size_t job = 0; job < 300; ++job) {
        std::vector<int> runs(2 + job % 11);
        ForEachShard(pool.get(), runs.size(), job % 2 * 1'000'000'000,
                     [&](size_t i) { ++runs[i]; });
        ASSERT_THAT(runs, testing::Each(1));
        if (job % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(TbbPool, WorkersGiveTheSameBitsAndPrintNothing) {
  const tbb::global_control allowed(tbb::global_control::max_allowed_parallelism, 8);
  testing::internal::CaptureStderr();
  for (const size_t threads : {3, 8, 5}) {
    const std::unique_ptr<Pool> pool = MakeOwnPool(threads);
    EXPECT_EQ(ThreadsAtOnce(pool.get()), threads);
    TheWork().ExpectRightFromManyThreads(pool.get());
  }
  for (const size_t threads : {0, 1000}) EXPECT_TRUE(TheWork().RightOn(ThreadPool(threads)));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

// On a thread of its own, since one that has used oneTBB stays a user of it.
TEST(TbbPool, WorksInsideAHostsTaskEvenOnceThatIsCancelled) {
  const ThreadPool shared(2);
  TheWork();
  tbb::task_group_context context;
  const auto body = [&](int i) {
    if (i == 1) context.cancel_group_execution();
    EXPECT_TRUE(TheWork().RightOn(shared));
    EXPECT_TRUE(TheWork().RightOn(ThreadPool(2)));
  };
  std::thread([&] { tbb::parallel_for(0, 4, body, context); }).join();
  EXPECT_TRUE(context.is_group_execution_cancelled());
}

// So no helper is left spinning on a core, or holding a worker, when the host's next loop starts.
TEST(TbbPool, RunsInTheArenaOfAHostThatHasOne) {
  const tbb::global_control allowed(tbb::global_control::max_allowed_parallelism, 8);
  const std::unique_ptr<Pool> pool = MakeOwnPool(3);
  const auto call = [&] {
    const auto in_arena = [] { EXPECT_EQ(tbb::this_task_arena::max_concurrency(), 7); };
    EXPECT_EQ(ThreadsAtOnce(pool.get(), in_arena), 3u);
  };
  std::thread([&] { tbb::task_arena(7).execute(call); }).join();
}

TEST(CpuQuota, IsTheLeastOfTheGroupAndThoseAboveIt) {
#ifndef __linux__
  GTEST_SKIP() << "only Linux has control groups";
#endif
  const auto quota = [](std::initializer_list<std::pair<std::string, const char*>> files) {
    const ScratchFolder root;
    for (const auto& [name, text] : files) {
      const std::filesystem::path path = root.path() + name;
      std::filesystem::create_directories(path.parent_path());
      std::ofstream(path) << text;
    }
    return CpuQuota(root.path());
  };
  const std::string groups = "/proc/self/cgroup";
  const std::string mount = "/sys/fs/cgroup";
  EXPECT_EQ(quota({}), SIZE_MAX);
  EXPECT_EQ(quota({{groups, "0::/\n"}, {mount + "/cpu.max", "max 100000\n"}}), SIZE_MAX);
  EXPECT_EQ(quota({{groups, "0::/\n"}, {mount + "/cpu.max", "200000 100000\n"}}), 2u);
  EXPECT_EQ(quota({{groups, "0::/pod/a:b\n"},
                   {mount + "/pod/cpu.max", "250000 100000\n"},
                   {mount + "/pod/a:b/cpu.max", "800000 100000\n"}}),
            3u);
  EXPECT_EQ(quota({{groups, "5:cpuset:/x\n4:cpu,cpuacct:/docker/1\n0::/\n"},
                   {mount + "/cpu/cpu.cfs_quota_us", "50000\n"},
                   {mount + "/cpu/cpu.cfs_period_us", "100000\n"}}),
            1u);
  EXPECT_EQ(quota({{groups, "1:cpu:/\n"},
                   {mount + "/cpu/cpu.cfs_quota_us", "-1\n"},
                   {mount + "/cpu/cpu.cfs_period_us", "100000\n"}}),
            SIZE_MAX);
}

TEST(TbbPool, KeepsToAHostsLimitOnThreads) {
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 1);
  EXPECT_EQ(ThreadPool(2).threads(), 1u);
}

#if !defined(_WIN32)
TEST(OwnPool, ForkedChildCanUseDestroyAndCreatePools) {
  auto pool = std::make_unique<ThreadPool>(2);
  for (const int idle_milliseconds : {0, 20}) {
    ForEachShard(*pool, 2, 1'000'000'000, [](size_t) {});
    std::this_thread::sleep_for(std::chrono::milliseconds(idle_milliseconds));
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      std::atomic<int> tasks = 0;
      ForEachShard(*pool, 8, 1'000'000'000, [&](size_t) { ++tasks; });
      const bool inherited = tasks == 8 && TheWork().RightOn(*pool);
      pool.reset();
      _exit(inherited && TheWork().RightOn(ThreadPool(2)) ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}
#endif

}  // namespace
}  // namespace fusenorm::test
