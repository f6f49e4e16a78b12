// Seeded random calls: each is held to the float64 reference, and its bits to every other way of
// making the same call, on this target and on the others.

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "float_modes.h"
#include "fusenorm/fusenorm.hpp"
#include "golden_hashes.h"
#include "norm_reference.h"

namespace fusenorm::test {
namespace {

template <class Check>
void ForRandomProblems(uint64_t seed, int count, Check check) {
  Seeded random(seed);
  for (int i = 0; i < count && !testing::Test::HasFatalFailure(); ++i) {
    const Problem problem = RandomProblem(random);
    SCOPED_TRACE("problem " + std::to_string(i) + ", " + problem.Describe());
    check(random, problem, Solve(problem));
  }
}

TEST(Property, ResultsMeetTheContractWithTheCommittedBits) {
  for (const Golden& golden : kNormHashes) {
    uint64_t hash = kEmptyHash;
    ForRandomProblems(golden.seed, 150, [&](Seeded&, const Problem& problem, const Outputs& got) {
      ASSERT_EQ(Violation(problem, got), "");
      for (const Bytes* bytes : {&got.y, &got.sum, &got.y_scales, &got.mean, &got.inv_std}) {
        hash = Hash(hash, *bytes);
      }
    });
    ExpectGolden(golden, hash);
  }
  std::printf("worst error so far: %.2f of %g units\n", WorstErrorSeen(), kAllowedUnits);
}

TEST(Property, StrideAlignmentAndAliasingLeaveTheBits) {
  ForRandomProblems(11, 400, [](Seeded& random, const Problem& problem, const Outputs& dense) {
    ASSERT_TRUE(Solve(problem, RandomPlacement(random)) == dense);
  });
}

TEST(Property, AnyShardingLeavesTheBits) {
  ForRandomProblems(12, 150, [](Seeded& random, const Problem& problem, const Outputs& whole) {
    Placement placement = RandomPlacement(random);
    const size_t count = 2 + random.Below(problem.rows() + 1);
    placement.run = [count](const fusenorm_args& args) {
      for (size_t index = count; index-- > 0;) RunShard(args, index, count);
      return FUSENORM_OK;
    };
    ASSERT_TRUE(Solve(problem, placement) == whole);
  });
}

TEST(Property, CallersFloatModeLeavesTheBitsAndIsKept) {
  ForRandomProblems(13, 100, [](Seeded&, const Problem& problem, const Outputs& standard) {
    const auto run = [](const fusenorm_args& args) {
      const OddFloatMode mode;
      const fusenorm_status status = fusenorm_run(&args, nullptr);
      EXPECT_TRUE(OddFloatMode::InForce());
      return status;
    };
    ASSERT_TRUE(Solve(problem, {.run = run}) == standard);
  });
}

TEST(Property, FusedAddHasTheBitsOfAddThenNorm) {
  ForRandomProblems(14, 200, [](Seeded&, const Problem& problem, const Outputs& fused) {
    if (!problem.residual.present() || problem.unrounded_sum) return;
    Problem norm = problem;
    norm.x = {problem.sum_type.value_or(problem.residual.type), ReferenceSum(problem)};
    norm.residual = norm.x_bias = {};
    norm.sum_type.reset();
    norm.x_scale = 1;
    ASSERT_TRUE(Solve(norm).y == fused.y);
  });
}

// Run by `./dev test huge`.
TEST(Property, DISABLED_ManyMoreResultsMeetTheContract) {
  ForRandomProblems(15, 40'000, [](Seeded& random, const Problem& problem, const Outputs& got) {
    ASSERT_EQ(Violation(problem, got), "");
    ASSERT_TRUE(Solve(problem, RandomPlacement(random)) == got);
  });
  std::printf("worst error so far: %.2f of %g units\n", WorstErrorSeen(), kAllowedUnits);
}

}  // namespace
}  // namespace fusenorm::test
