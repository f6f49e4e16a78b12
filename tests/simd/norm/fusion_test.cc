// What each fusion promises beyond the accuracy bound, which the property tests hold them all to.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using Floats = std::vector<float>;

// A problem whose float32 y is exactly `y`.
Problem Yielding(const Floats& y, fusenorm_type type) {
  Problem problem{FUSENORM_RMS_NORM, y.size(), {FUSENORM_F32, Floats(y.size(), 1)}, 0};
  problem.weight = {FUSENORM_F32, y};
  problem.y_type = type;
  return problem;
}

std::vector<int> Codes(const Bytes& bytes, size_t first, size_t count) {
  std::vector<int> codes;
  for (size_t i = first; i < first + count; ++i) codes.push_back(static_cast<int8_t>(bytes[i]));
  return codes;
}

// The product is 2^-24 + 2^-60, so a sum in double would be a tie.
TEST(Fusion, AScaledSumIsRoundedOnce) {
  constexpr float kSmall = 0x1p-24f * (1 - 0x1p-12f + 0x1p-24f);
  const float x[] = {kSmall, -kSmall, 1e-40f};
  float sum[] = {1, -1, 0}, y[3];
  fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, 1, 3, 0);
  args.x.data = x, args.residual.data = args.sum.data = sum, args.y.data = y;
  args.x_scale = 1 + 0x1p-12f;
  fusenorm::Run(args);
  EXPECT_THAT(sum, ElementsAre(1 + 0x1p-23f, -1 - 0x1p-23f, args.x_scale * x[2]));
}

TEST(Fusion, HeadsInAFusedQkvRowHaveTheBitsOfADenseCopy) {
  constexpr size_t kRows = 5, kHead = 48, kQ = 4 * kHead, kK = 2 * kHead, kRow = kQ + 2 * kK;
  Seeded random(1);
  const Floats before = Noise(random, FUSENORM_F32, kRows * kRow).values;
  const Matrix weight = Noise(random, FUSENORM_F32, kHead);
  Floats qkv = before;
  for (const auto& [first, cols] : {std::pair{size_t{0}, kQ}, {kQ, kK}}) {
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, kRows, cols, 1e-5f);
    args.groups = cols / kHead;
    args.weight_cols = kHead;
    args.weight = Input(weight.values.data());
    args.x = Input(&qkv[first], kRow * sizeof(float));
    args.y = Output(&qkv[first], kRow * sizeof(float));
    fusenorm::Run(args);
  }
  const Floats heads = SolveY({FUSENORM_RMS_NORM, kHead, {FUSENORM_F32, before}, 1e-5f, weight});
  for (size_t i = 0; i < qkv.size(); ++i) {
    ASSERT_EQ(qkv[i], i % kRow < kQ + kK ? heads[i] : before[i]) << i;
  }
}

TEST(Fusion, RoundNormalizedRoundsZAndNothingElse) {
  Seeded random(2);
  for (const fusenorm_type type : {FUSENORM_BF16, FUSENORM_F16}) {
    Problem problem{FUSENORM_RMS_NORM, 100, Noise(random, type, 100)};
    Floats expected = SolveY(problem);
    problem.weight = Noise(random, type, 100);
    problem.round_normalized = true;
    problem.y_type = type;
    for (size_t i = 0; i < 100; ++i) {
      expected[i] = Nearest(type, Nearest(type, expected[i]) * problem.weight.values[i]);
    }
    EXPECT_EQ(SolveY(problem), expected);
  }
}

TEST(Fusion, UnroundedSumIsNormalizedEvenWhenItOverwritesTheResidual) {
  Seeded random(3);
  for (const size_t cols : {100, 9000}) {
    Problem problem{FUSENORM_RMS_NORM, cols, Noise(random, FUSENORM_BF16, cols)};
    problem.residual = Noise(random, FUSENORM_BF16, cols);
    problem.sum_type = FUSENORM_BF16;
    problem.unrounded_sum = true;
    const Outputs expected =
        Solve({FUSENORM_RMS_NORM, cols, {FUSENORM_F32, ReferenceSum(problem)}});
    EXPECT_TRUE(Solve(problem, {.sum = Replaces::kResidual}).y == expected.y);
  }
}

TEST(Fusion, SiluIsWithinSixUnitsOverItsRange) {
  Floats gate = {-3e38, -1e4, 1e4, 3e38, 1e-30, -1e-30};
  for (int i = -10'000; i <= 10'000; ++i) gate.push_back(static_cast<float>(i) * 0.01f);
  Problem problem = Yielding(Floats(gate.size(), 1), FUSENORM_F32);
  problem.gate = {FUSENORM_F32, gate};
  const Floats y = SolveY(problem);
  for (size_t i = 0; i < y.size(); ++i) {
    const double want = Silu(gate[i]);
    if (!(UnitsOff(y[i], want, std::fabs(want), 0x1p-118) <= 6)) FAIL() << gate[i];
  }
}

TEST(Fusion, Int8RoundsTiesToEven) {
  const Outputs outputs = Solve(Yielding({254, 1, 3, 5, -1, -3, -254}, FUSENORM_I8));
  EXPECT_THAT(Codes(outputs.y, 0, 7), ElementsAre(127, 0, 2, 2, 0, -2, -127));
  EXPECT_THAT(Decode(FUSENORM_F32, outputs.y_scales), ElementsAre(2));
}

// Each value is a tie, or the float32 beside one, once divided by the scale.
TEST(Fusion, Int8CodesAreThoseOfATrueDivision) {
  Seeded random(6);
  for (int draw = 0; draw < 100; ++draw) {
    const auto scale = static_cast<float>(0.001 + random.Uniform());
    Floats y;
    for (int code = -129; code <= 127; ++code) {
      const float tie = (static_cast<float>(code) + 0.5f) * scale;
      y.insert(y.end(), {std::nextafter(tie, -1e9f), tie, std::nextafter(tie, 1e9f)});
    }
    Problem problem = Yielding(y, FUSENORM_I8);
    problem.y_fixed_scale = scale;
    ASSERT_EQ(Solve(problem).y, Stored(problem, y).y) << scale;
  }
}

TEST(Fusion, FixedScaleSaturates) {
  constexpr float kInf = std::numeric_limits<float>::infinity();
  Problem problem = Yielding({63.75, 1e30, kInf, -64, -65, -kInf, std::nanf("")}, FUSENORM_I8);
  problem.y_fixed_scale = 0.5;
  EXPECT_THAT(Codes(Solve(problem).y, 0, 7), ElementsAre(127, 127, 127, -128, -128, -128, 0));
}

TEST(Fusion, Q8KScaleTakesTheSignOfTheFirstLargestValue) {
  Floats y(256, 0.5f);
  y[40] = -127;
  y[200] = 127;
  const Bytes block = Solve(Yielding(y, FUSENORM_Q8_K)).y;
  EXPECT_THAT(Decode(FUSENORM_F32, Bytes(&block[0], &block[4])), ElementsAre(1));
  EXPECT_THAT(Codes(block, 4 + 39, 2), ElementsAre(0, -127));
  EXPECT_THAT(Codes(block, 4 + 200, 1), ElementsAre(127));
}

TEST(Fusion, QuantizedBlocksHoldAtTheEdgesOfTheirRange) {
  Seeded random(4);
  for (const fusenorm_type type : {FUSENORM_Q8_0, FUSENORM_Q8_K, FUSENORM_I8}) {
    for (const float largest : {0x1p-149f, 1e-42f, 0x1.fffffep-121f, 0x1p-120f, 8e6f, 1e7f, 3e38f,
                                std::numeric_limits<float>::infinity()}) {
      Floats y = Noise(random, FUSENORM_F32, 256, 0, std::min(largest, 3e38f) / 4.0).values;
      y[3] = largest;
      const Problem problem = Yielding(y, type);
      const Outputs outputs = Solve(problem);
      const Outputs expected = Stored(problem, y);
      EXPECT_EQ(outputs.y, expected.y) << largest;
      EXPECT_EQ(outputs.y_scales, expected.y_scales) << largest;
      if (largest < 0x1p-120f && type != FUSENORM_I8) {
        EXPECT_THAT(outputs.y, Each(0));
      }
    }
  }
}

TEST(Fusion, NanRowHasZeroCodesAndANanScale) {
  Problem problem = Yielding(Floats(256, 1), FUSENORM_I8);
  problem.x.values[9] = std::nanf("");
  EXPECT_THAT(Solve(problem).y, Each(0));
  EXPECT_THAT(Decode(FUSENORM_F32, Solve(problem).y_scales), ElementsAre(IsNan()));

  problem.y_type = FUSENORM_Q8_0;
  const Bytes blocks = Solve(problem).y;
  EXPECT_THAT(Decode(FUSENORM_F16, Bytes(&blocks[34], &blocks[36])), ElementsAre(IsNan()));
  EXPECT_THAT(Codes(blocks, 36, 32), Each(0));
}

TEST(Fusion, NanRowWithAFixedScaleIsNamedAndTheOthersAreWritten) {
  for (const size_t cols : {7, 64, 5000}) {
    Problem problem{FUSENORM_RMS_NORM, cols, {FUSENORM_F32, Floats(5 * cols, 3)}, 0};
    problem.weight = {FUSENORM_F32, Floats(cols, 1)};
    problem.y_type = FUSENORM_I8;
    problem.y_fixed_scale = 0.125;
    problem.x.values[2 * cols + 1] = problem.x.values[3 * cols] = std::nanf("");
    const Outputs outputs = Solve(problem);
    EXPECT_THAT(outputs.nan_row, testing::StartsWith("row 2 of y holds a NaN"));
    EXPECT_THAT(Codes(outputs.y, 0, 2 * cols), Each(8));
    EXPECT_THAT(Codes(outputs.y, 2 * cols, 2 * cols), Each(0));
    EXPECT_THAT(Codes(outputs.y, 4 * cols, cols), Each(8));

    const auto second_half = [](const fusenorm_args& args) {
      return fusenorm_run_shard(&args, 1, 2);
    };
    EXPECT_THAT(Solve(problem, {.run = second_half}).nan_row, testing::StartsWith("row 3 "));
  }
}

// SiLU is 0 below -87, which shows only where eps is near 0 and every gate of the row is that low.
TEST(Fusion, GateThatUnderflowsBeforeTheNormStaysWithinItsBound) {
  Problem problem{FUSENORM_RMS_NORM, 2, {FUSENORM_F32, {1, 2}}};
  problem.gate_position = FUSENORM_GATE_BEFORE;
  for (const float gate : {-80.0f, -87.0f, -88.0f}) {
    problem.gate = {FUSENORM_F32, {gate, gate}};
    for (const float eps : {0.0f, 1e-30f, 1e-6f}) {
      problem.eps = eps;
      EXPECT_EQ(Violation(problem, Solve(problem)), "") << gate << ", " << eps;
    }
  }
  problem.gate = {FUSENORM_F32, {-87, -87}};
  problem.eps = 0;
  EXPECT_THAT(SolveY(problem),
              testing::Pointwise(testing::FloatNear(1e-6), {-0.6324555, -1.2649111}));
}

TEST(WeightNorm, ScalesEachRowToItsGain) {
  constexpr size_t kRows = 40;
  Seeded random(5);
  for (const size_t cols : {1, 27, 300, 5000}) {
    const fusenorm_type type = random.FloatType();
    Floats values(cols, 0);
    for (size_t row = 1; row < kRows; ++row) AppendHardValues(random, type, cols, values);
    const Matrix v(type, values);
    const Matrix g = Noise(random, random.FloatType(), kRows);
    const PlacedRows w(FUSENORM_F32, kRows, cols, {.gap = 3});
    WeightNorm(kRows, cols, PlacedRows(v, cols, {.gap = 1}).input(),
               PlacedRows(g, kRows, {}).input(), w.output());
    const Floats got = Decode(FUSENORM_F32, w.Read());
    for (size_t row = 0; row < kRows; ++row) {
      const float* first = v.values.data() + row * cols;
      const Exact exact = Standardize(FUSENORM_RMS_NORM, {first, first + cols}, 0);
      for (size_t i = 0; i < cols; ++i) {
        const double want = exact.z[i] * g.values[row] / std::sqrt(cols);
        if (!(UnitsOff(got[row * cols + i], want, std::fabs(want), 0x1p-126) <= kAllowedUnits)) {
          FAIL() << "row " << row << " of " << cols << " columns";
        }
      }
    }
  }
}

}  // namespace
}  // namespace fusenorm::test
