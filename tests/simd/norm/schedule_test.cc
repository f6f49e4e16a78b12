// The loops that a call takes depend on the CPU's caches and on its shape, and its bits must not.
// Streaming is reached here by telling the kernel so, and on large inputs in large_input_test.cc.

#include <gtest/gtest.h>
#include <unistd.h>

#include "runtime/ops/norm_checks.h"
#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

fusenorm_status RunStreaming(const fusenorm_args& args) {
  simd::NormCall call{args};
  EXPECT_TRUE(ResolveNormCall(call));
  call.stream = true;
  simd::ActiveNormKernels().rows(call, 0, call.rows);
  return FUSENORM_OK;
}

TEST(Streaming, LeavesTheBits) {
  Seeded random(1);
  for (int i = 0; i < 300; ++i) {
    const Problem problem = RandomProblem(random);
    Placement placement = random.OneIn(2) ? RandomPlacement(random) : Placement();
    placement.at_start = true;
    if (!random.OneIn(8)) placement.gap = 8 - problem.cols % 8;  // Aligns the rows.
    placement.run = RunStreaming;
    Outputs expected = Solve(problem);
    expected.nan_row.clear();  // The kernel alone gives no status.
    ASSERT_TRUE(Solve(problem, placement) == expected) << problem.Describe();
  }
}

TEST(Schedule, AnyCachesGiveTheSameBits) {
  Seeded random(3);
  for (int i = 0; i < 300; ++i) {
    const Problem problem = RandomProblem(random);
    const simd::Caches caches = {random.Pick<size_t>({1, 8, 32, 48, 64, 128, 4096}) << 10,
                                 random.Pick<size_t>({4, 1024}) << 10, 1};
    const bool stream = random.OneIn(3);
    const auto run = [&](const fusenorm_args& args) {
      simd::NormCall call{args};
      EXPECT_TRUE(ResolveNormCall(call));
      call.caches = &caches;
      call.stream = stream;
      simd::ActiveNormKernels().rows(call, 0, call.rows);
      return FUSENORM_OK;
    };
    const Outputs planned = Solve(problem, {.at_start = true, .statistics = false, .run = run});
    const Outputs expected = Solve(problem);
    ASSERT_TRUE(planned.y == expected.y && planned.sum == expected.sum) << problem.Describe();
  }
}

TEST(Schedule, CachesAreThoseThatTheCLibraryReports) {
#if defined(__GLIBC__) && defined(__x86_64__)
  const long first = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  if (first <= 0) GTEST_SKIP() << "the C library does not know";
  EXPECT_EQ(simd::CpuCaches().first, static_cast<size_t>(first));
  EXPECT_EQ(simd::CpuCaches().second, static_cast<size_t>(sysconf(_SC_LEVEL2_CACHE_SIZE)));
#else
  GTEST_SKIP() << "only glibc on x86 reports them";
#endif
}

// One type throughout and hard values, which is what takes the direct path's rarer branches.
Problem OfOneType(Seeded& random, size_t rows, size_t groups, size_t width) {
  const fusenorm_type type = random.FloatType();
  std::vector<float> values;
  for (size_t i = 0; i < rows * groups; ++i) AppendHardValues(random, type, width, values);
  Problem problem{
      kKinds[random.Below(2)], groups * width, {type, values}, random.Pick({1e-5f, 0.0f})};
  if (random.OneIn(2))
    problem.x = Noise(random, type, values.size(), random.Pick({0.0, 0.3, 50.0}));
  problem.groups = groups;
  problem.y_type = type;
  problem.weight = Noise(random, type, problem.cols);
  if (problem.kind == FUSENORM_LAYER_NORM) problem.bias = Noise(random, type, problem.cols);
  return problem;
}

// Asking for the statistics takes the usual pipeline.
TEST(Schedule, LoneRowHasTheBitsOfThePipeline) {
  Seeded random(4);
  for (int i = 0; i < 200; ++i) {
    const size_t width =
        random.OneIn(2) ? 32 + random.Below(4096) : 512 * (1 + random.Below(8)) + random.Below(2);
    const Problem problem = OfOneType(random, 1, 1, width);
    const Outputs outputs = Solve(problem);
    ASSERT_EQ(Violation(problem, outputs), "");
    ASSERT_EQ(
        Solve(problem, {.statistics = false, .y = random.Pick({Replaces::kNothing, Replaces::kX})})
            .y,
        outputs.y)
        << problem.Describe();
  }
}

TEST(Schedule, ShiftedAndScaledAddsOfOneTypeMeetTheContract) {
  Seeded random(5);
  for (int i = 0; i < 120; ++i) {
    const size_t width = random.OneIn(8) ? 4200 : 32 + random.Below(300);
    const auto groups = random.Pick<size_t>({1, 1, 3});
    Problem problem = OfOneType(random, 1 + random.Below(5), groups, width);
    problem.residual =
        Noise(random, problem.y_type, problem.x.values.size(), 0, random.Pick({1.0, 0.0}));
    if (random.OneIn(2)) problem.sum_type = problem.y_type;
    if (i % 3 != 0) problem.x_scale = 0.22f;
    if (i % 3 != 1) problem.x_bias = Noise(random, problem.y_type, problem.cols);
    const Outputs outputs = Solve(problem, RandomPlacement(random));
    ASSERT_EQ(Violation(problem, outputs), "");
    ASSERT_TRUE(
        Solve(problem, {.gap = 8 - problem.cols % 8, .at_start = true, .run = RunStreaming}) ==
        outputs);
  }
}

TEST(Schedule, WideInt8RowsAndGatedRowsInPlaceMeetTheContract) {
  Seeded random(6);
  for (int i = 0; i < 60; ++i) {
    Problem problem = OfOneType(random, 3, 1, random.Pick<size_t>({64, 3584, 4096}));
    problem.y_type = i % 2 == 0 ? FUSENORM_I8 : FUSENORM_F32;
    if (i % 2 != 0) {
      problem.gate = Noise(random, FUSENORM_F32, problem.x.values.size(), 0, 3);
      problem.gate_position = FUSENORM_GATE_BEFORE;
    }
    ASSERT_EQ(Violation(problem, Solve(problem, RandomPlacement(random))), "");
  }
}

TEST(Streaming, RowsTooLongForTheStackKeepTheirBits) {
  constexpr size_t kCols = 13'000;
  Seeded random(2);
  Problem problem{FUSENORM_RMS_NORM, kCols, Noise(random, FUSENORM_F32, 3 * kCols)};
  problem.residual = Noise(random, FUSENORM_F32, 3 * kCols);
  problem.weight = Noise(random, FUSENORM_F32, kCols);
  EXPECT_TRUE(Solve(problem, {.run = RunStreaming}) == Solve(problem));
  problem.sum_type = FUSENORM_F32;
  EXPECT_TRUE(Solve(problem, {.run = RunStreaming}) == Solve(problem));
}

}  // namespace
}  // namespace fusenorm::test
