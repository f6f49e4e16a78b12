// Rows split into slices, whose Welford states are merged.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

// Columns [begin, end) of a call without groups.
fusenorm_args Slice(fusenorm_args args, size_t begin, size_t end) {
  const auto advance = [&](auto& operand) {
    if (operand.data == nullptr) return;
    if (operand.stride == 0) operand.stride = RowBytes(operand.type, args.cols);
    operand.data =
        static_cast<char*>(const_cast<void*>(operand.data)) + RowBytes(operand.type, begin);
  };
  for (auto* input :
       {&args.x, &args.residual, &args.gate, &args.x_bias, &args.weight, &args.bias}) {
    advance(*input);
  }
  advance(args.sum);
  advance(args.y);
  args.cols = end - begin;
  args.weight_cols = 0;
  return args;
}

void RunInSlices(const fusenorm_args& args, const std::vector<size_t>& edges) {
  std::vector<fusenorm_moments> merged(args.rows), part(args.rows);
  for (size_t i = 1; i < edges.size(); ++i) {
    ComputeMoments(Slice(args, edges[i - 1], edges[i]), part);
    MergeMoments(merged, part);
  }
  for (size_t i = 1; i < edges.size(); ++i) {
    fusenorm_args slice = Slice(args, edges[i - 1], edges[i]);
    slice.moments = merged.data();
    fusenorm::Run(slice);
  }
}

TEST(SplitRows, UnevenSlicesStayWithinTheBound) {
  Seeded random(1);
  for (int tried = 0; tried < 120;) {
    Problem problem = RandomProblem(random);
    if (problem.groups != 1) continue;
    ++tried;
    problem.y_type = FUSENORM_F32;
    problem.y_fixed_scale = 0;
    std::vector<size_t> edges = {0, problem.cols};
    for (size_t cuts = 1 + random.Below(3); cuts != 0; --cuts) {
      edges.push_back(random.Below(problem.cols + 1));
    }
    std::ranges::sort(edges);
    Placement placement = RandomPlacement(random);
    placement.run = [&](const fusenorm_args& args) {
      RunInSlices(args, edges);
      return FUSENORM_OK;
    };
    ASSERT_EQ(Violation(problem, Solve(problem, placement)), "");
  }
}

TEST(SplitRows, StatesAreCountMeanAndM2OfEachGroup) {
  const float x[] = {1, 2, 6, 1e4, 1e4, 1e4 + 3};
  fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, 1, 6, 1e-6f);
  args.x = Input(x);
  args.groups = 2;
  fusenorm_moments states[2];
  ComputeMoments(args, states);
  EXPECT_EQ(states[0].count, 3u);
  EXPECT_DOUBLE_EQ(states[0].mean, 3);
  EXPECT_DOUBLE_EQ(states[0].m2, 14);
  EXPECT_DOUBLE_EQ(states[1].mean, 10001);
  EXPECT_DOUBLE_EQ(states[1].m2, 6);
}

TEST(SplitRows, MergeGivesTheSameBitsEitherWayRound) {
  Seeded random(2);
  for (int i = 0; i < 200; ++i) {
    fusenorm_moments states[2];
    for (fusenorm_moments& state : states) {
      state = {1 + random.Below(3), random.Normal(), random.Uniform()};
      if (random.OneIn(5)) state = {};
    }
    fusenorm_moments ab = states[0], ba = states[1];
    MergeMoments({&ab, 1}, {&states[1], 1});
    MergeMoments({&ba, 1}, {&states[0], 1});
    ASSERT_EQ(ab.count, states[0].count + states[1].count);
    ASSERT_TRUE(ab.count == ba.count && ab.mean == ba.mean && ab.m2 == ba.m2);
  }
}

}  // namespace
}  // namespace fusenorm::test
