// Calls that outgrow the cache take other loops. They are reached here on small inputs, by telling
// the kernel so, and on large ones in large_input_test.cc.

#include <gtest/gtest.h>

#include "runtime/ops/norm_checks.h"
#include "tests/support/norm_problem.h"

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
