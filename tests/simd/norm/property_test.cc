// Seeded random calls: each is held to the float64 reference, and its bits to every other way of
// making the same call, on this target and on the others.

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/float_modes.h"
#include "tests/support/golden_hashes.h"
#include "tests/support/norm_reference.h"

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

TEST(Property, BlockFusionsMeetTheContractWithTheCommittedBitsOnAnyPath) {
  Seeded random(kBlockFusionHash.seed);
  uint64_t hash = kEmptyHash;
  for (int i = 0; i < 240; ++i) {
    const Problem problem = RandomBlockFusion(random);
    const Outputs got = Solve(problem);
    ASSERT_EQ(Violation(problem, got), "") << i;
    for (const Bytes* bytes : {&got.y, &got.sum, &got.inv_std}) hash = Hash(hash, *bytes);
    Placement placement = RandomPlacement(random);
    placement.statistics = false;
    placement.run = [count = 1 + random.Below(problem.rows())](const fusenorm_args& args) {
      for (size_t index = 0; index < count; ++index) fusenorm_run_shard(&args, index, count);
      return FUSENORM_OK;
    };
    const Outputs again = Solve(problem, placement);
    ASSERT_TRUE(again.y == got.y && again.sum == got.sum) << i << ", " << problem.Describe();
  }
  ExpectGolden(kBlockFusionHash, hash);
}

TEST(Property, StrideAlignmentAndAliasingLeaveTheBits) {
  ForRandomProblems(11, 400, [](Seeded& random, const Problem& problem, const Outputs& dense) {
    ASSERT_TRUE(Solve(problem, RandomPlacement(random)) == dense);
  });
}

TEST(Property, NotAskingForStatisticsLeavesTheBits) {
  ForRandomProblems(16, 300, [](Seeded&, const Problem& problem, const Outputs& with) {
    ASSERT_TRUE(Solve(problem, {.statistics = false}).y == with.y);
  });
}

// Hard rows seldom come four together, and ordinary ones are then finished a vector at a time.
TEST(Property, OrdinaryRowsFinishedTogetherHaveTheBitsOfEachAlone) {
  Seeded random(17);
  for (int i = 0; i < 60; ++i) {
    const fusenorm_type type = random.FloatType();
    const size_t cols = 32 + random.Below(200);
    Problem problem{kKinds[i % 2], cols, Noise(random, type, 19 * cols, random.Pick({0, 1, -30}))};
    problem.weight = Noise(random, type, cols);
    if (problem.kind == FUSENORM_LAYER_NORM) problem.bias = Noise(random, type, cols);
    problem.y_type = type;
    Bytes alone;
    for (size_t row = 0; row < problem.rows(); ++row) {
      const Bytes y = Solve(problem.Rows(row, row + 1)).y;
      alone.insert(alone.end(), y.begin(), y.end());
    }
    ASSERT_TRUE(Solve(problem, {.statistics = false}).y == alone) << problem.Describe();
  }
}

TEST(Property, AnyShardingLeavesTheBits) {
  ForRandomProblems(12, 150, [](Seeded& random, const Problem& problem, const Outputs& whole) {
    Placement placement = RandomPlacement(random);
    const size_t count = 2 + random.Below(problem.rows() + 1);
    placement.run = [count](const fusenorm_args& args) {
      fusenorm_status first_failure = FUSENORM_OK;
      for (size_t index = count; index-- > 0;) {
        const fusenorm_status status = fusenorm_run_shard(&args, index, count);
        if (status != FUSENORM_OK) first_failure = status;
      }
      return first_failure;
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
    ASSERT_TRUE(Solve(problem, {.statistics = false}).y == got.y);
  });
  std::printf("worst error so far: %.2f of %g units\n", WorstErrorSeen(), kAllowedUnits);
}

}  // namespace
}  // namespace fusenorm::test
