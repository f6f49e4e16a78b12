// Rows that break other norm kernels, one test for each kind of fault.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <tuple>

#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::IsNan;
using testing::Pointwise;
using Floats = std::vector<float>;

constexpr size_t kWidth = 4096;
constexpr float kInf = std::numeric_limits<float>::infinity();

// With a weight of 1 and a bias of 0 given, as a model's first layer has them.
Problem OneRow(fusenorm_kind kind, const Matrix& x, float eps = 1e-5f) {
  const size_t cols = x.values.size();
  Problem problem{kind, cols, x, eps, Matrix(x.type, Floats(cols, 1))};
  if (kind == FUSENORM_LAYER_NORM) problem.bias = Matrix(x.type, Floats(cols, 0));
  return problem;
}

std::string Check(const Problem& problem) { return Violation(problem, Solve(problem)); }

Matrix Row(double mean, double spread, size_t cols = kWidth, fusenorm_type type = FUSENORM_F32) {
  Seeded random(1);
  return Noise(random, type, cols, mean, spread);
}

TEST(HardRows, TextbookRow) {
  EXPECT_THAT(SolveY(OneRow(FUSENORM_LAYER_NORM, {FUSENORM_F32, {1, 2, 3}}, 0)),
              Pointwise(FloatNear(2e-7), Floats{-1.2247449, 0, 1.2247449}));
}

TEST(HardRows, LargeMeanKeepsItsSpread) {
  EXPECT_THAT(SolveY(OneRow(FUSENORM_LAYER_NORM, {FUSENORM_F32, {30000, 30001, 30002, 30003}})),
              Pointwise(FloatNear(1e-6), Floats{-1.341635, -0.447212, 0.447212, 1.341635}));
  EXPECT_EQ(Check(OneRow(FUSENORM_LAYER_NORM, Row(1e4, 1))), "");
  EXPECT_EQ(Check(OneRow(FUSENORM_LAYER_NORM, Row(1e6, 1))), "");
}

TEST(HardRows, ConstantRowGivesBiasExactly) {
  for (const size_t cols : {3, 33, 4096, 9001}) {
    for (const double level : {1234.567, 3e38, -1e-42}) {
      for (const float eps : {1e-5f, 0.0f}) {
        Problem problem = OneRow(FUSENORM_LAYER_NORM, Row(level, 0, cols), eps);
        problem.bias = Row(0, 1, cols);
        EXPECT_EQ(SolveY(problem), problem.bias.values) << cols << " of " << level;
      }
    }
  }
}

TEST(HardRows, WidthOneGivesBias) {
  Problem problem{FUSENORM_LAYER_NORM, 1, {FUSENORM_BF16, {1e6}}};
  problem.weight = {FUSENORM_BF16, {2}};
  problem.bias = {FUSENORM_BF16, {3}};
  problem.y_type = FUSENORM_BF16;
  EXPECT_THAT(SolveY(problem), ElementsAre(3));
}

TEST(HardRows, OutlierAnywhereStaysWithinTheBound) {
  for (const fusenorm_kind kind : kKinds) {
    for (const size_t at : {size_t{0}, kWidth / 2, kWidth - 1}) {
      Matrix x = Row(0, 1);
      x.values[at] = 1e4;
      EXPECT_EQ(Check(OneRow(kind, x)), "") << at;
    }
  }
}

// Each square is just under half a unit of the outlier's, so a float32 sum drops all that follow.
TEST(HardRows, OutlierThatSwallowsItsNeighboursStaysWithinTheBound) {
  for (const fusenorm_kind kind : kKinds) {
    for (const size_t cols : {512, 543, 4096}) {
      for (const size_t at : {0, 32}) {
        Matrix x = Row(0, 0, cols);
        for (size_t i = 0; i < cols; ++i) x.values[i] = i / 32 % 2 == 0 ? 0.999f : -0.999f;
        x.values[at] = 4110;
        EXPECT_EQ(Check(OneRow(kind, x)), "");
      }
    }
  }
}

// `depth` values for one lane: a large one, then small ones, each chosen so that the float32 sum of
// squares rounds down and the float32 sum rounds up. Both shrink the variance.
Floats OneWayLane(Seeded& random, size_t depth, float sign) {
  Floats lane;
  float sum = 0, squares = 0;
  while (lane.size() < depth) {
    double most = -1;
    float best = 0;
    for (int tries = 0; tries < 2000; ++tries) {
      const auto v = static_cast<float>(sign *
                                        (lane.empty() ? 1
                                         : depth == 8 ? 0.04
                                                      : 0.082) *
                                        (1 + random.Uniform() / 500));
      const double lost = double{v} * v + squares - std::fma(v, v, squares);
      const double gained = (sum + v) - (double{sum} + v);
      if (lost + gained / 4 > most) std::tie(most, best) = std::pair(lost + gained / 4, v);
    }
    lane.push_back(best);
    sum += best;
    squares = std::fma(best, best, squares);
  }
  return lane;
}

// The factor's error reaches y whole. The tree can add 4 units to it, and the output's roundings 4.
TEST(HardRows, RoundingsThatAllGoOneWayLeaveRoomInTheBound) {
  Seeded random(3);
  for (const size_t depth : {8, 16}) {
    const Floats up = OneWayLane(random, depth, 1);
    const Floats down = OneWayLane(random, depth, -1);
    Matrix x = Row(0, 0);
    for (size_t i = 0; i < kWidth; ++i) {  // Some negative lanes at the start make the pivot 0.
      x.values[i] = (i < 32 * depth && i % 2 == 1 ? down : up)[i / 32 % depth];
    }
    const Problem problem = OneRow(FUSENORM_LAYER_NORM, x, 0);
    const double exact =
        Standardize(problem.kind, {x.values.begin(), x.values.end()}, 0).inverse_std;
    EXPECT_LE(UnitsOff(Decode(FUSENORM_F32, Solve(problem).inv_std)[0], exact, exact, 0), 8);
    EXPECT_EQ(Check(problem), "");
  }
}

TEST(HardRows, RowOfNegativeZerosHasItsBitsInABatch) {
  const Problem batch{FUSENORM_LAYER_NORM, 64, {FUSENORM_F32, Floats(8 * 64, -0.0f)}};
  const Outputs all = Solve(batch);
  const Outputs one = Solve(batch.Rows(0, 1));
  EXPECT_EQ(Bytes(all.y.begin(), all.y.begin() + 4 * 64), one.y);
  EXPECT_EQ(Bytes(all.mean.begin(), all.mean.begin() + 4), one.mean);
}

TEST(HardRows, SquaresThatOverflowOrUnderflowChangeNothing) {
  for (const fusenorm_kind kind : kKinds) {
    const Floats plain = SolveY(OneRow(kind, Row(0, 1), 0));
    for (const auto& [spread, eps] :
         {std::pair{1e20, 1e-5f}, {1e30, 1e-5f}, {9e37, 1e-5f}, {1e-25, 0.0f}, {1e-36, 0.0f}}) {
      const Problem problem = OneRow(kind, Row(0, spread), eps);
      EXPECT_EQ(Check(problem), "") << spread;
      EXPECT_THAT(SolveY(problem), Pointwise(FloatNear(2e-6), plain)) << spread;
    }
  }
}

TEST(HardRows, ZeroRowWithZeroEpsGivesBias) {
  for (const fusenorm_kind kind : kKinds) {
    Problem problem = OneRow(kind, Row(0, 0), 0);
    problem.bias = Row(0, 1);
    EXPECT_EQ(SolveY(problem), problem.bias.values);
  }
}

TEST(HardRows, ZeroRowQuantizesToZeroBytes) {
  for (const fusenorm_type type : {FUSENORM_I8, FUSENORM_Q8_0, FUSENORM_Q8_K}) {
    Problem problem = OneRow(FUSENORM_RMS_NORM, Row(0, 0), 0);
    problem.y_type = type;
    const Outputs outputs = Solve(problem);
    EXPECT_THAT(outputs.y, Each(0));
    EXPECT_THAT(outputs.y_scales, Each(0));
  }
}

TEST(HardRows, LongRowStaysWithinTheBound) {
  const Matrix x = Row(0.5, 1, 1'000'003);
  for (const fusenorm_kind kind : kKinds) EXPECT_EQ(Check({kind, x.values.size(), x}), "");
}

// Its spread is 2^-33 of its mean, which a mean held in one double would blur.
TEST(HardRows, LongRowThatDiffersInOneLastBitStaysWithinTheBound) {
  Matrix x = Row(1.9, 0, 600'011);
  x.values[1234] = std::nextafter(x.values[0], 2.0f);
  EXPECT_EQ(Check({FUSENORM_LAYER_NORM, x.values.size(), x, 0}), "");
}

TEST(HardRows, F16NearItsLimitIsSquaredInFloat32) {
  Problem problem = OneRow(FUSENORM_RMS_NORM, Row(0, 1, kWidth, FUSENORM_F16));
  problem.x.values[77] = 60000;
  problem.y_type = FUSENORM_F16;
  EXPECT_EQ(SolveY(problem)[77], 64);
}

TEST(HardRows, InfOrNanMakesItsOwnRowNanAndNoOther) {
  constexpr size_t kCols = 100;
  for (const fusenorm_kind kind : kKinds) {
    for (const fusenorm_type type : kFloatTypes) {
      for (const float bad : {kInf, -kInf, std::nanf("")}) {
        Problem problem = OneRow(kind, Row(0, 1, kCols, type));
        problem.x = Row(0, 1, 3 * kCols, type);
        problem.y_type = type;
        Floats expected = SolveY(problem);
        std::fill_n(&expected[kCols], kCols, std::nanf(""));
        problem.x.values[2 * kCols - 1] = bad;
        EXPECT_EQ(Solve(problem).y, Encode(type, expected));
      }
    }
  }
}

TEST(HardRows, SumThatOverflowsItsTypeMakesTheRowNan) {
  Problem problem = OneRow(FUSENORM_RMS_NORM, Row(0, 1, 64, FUSENORM_F16));
  problem.x.values[5] = 60000;
  problem.residual = problem.x;
  problem.y_type = FUSENORM_F16;
  EXPECT_THAT(SolveY(problem), Each(IsNan()));
}

TEST(HardRows, NanInAParameterComesOutAsNanInItsColumn) {
  for (const fusenorm_type type : kFloatTypes) {
    for (const fusenorm_type parameter_type : kFloatTypes) {
      Problem problem = OneRow(FUSENORM_LAYER_NORM, Row(0, 1, 64, parameter_type));
      problem.x = Row(0, 1, 20 * 64, type);
      problem.y_type = type;
      problem.weight.values[2] = problem.bias.values[41] = std::nanf("");
      const Floats y = SolveY(problem);
      for (size_t i = 0; i < y.size(); ++i) {
        ASSERT_EQ(std::isnan(y[i]), i % 64 == 2 || i % 64 == 41) << problem.Describe();
      }
    }
  }
}

TEST(HardRows, EveryTailIsRightBetweenGuardPages) {
  Seeded random(2);
  for (size_t width = 1; width <= 301; ++width) {
    const size_t cols = width == 301 ? 769 : width;
    for (const fusenorm_type type : kFloatTypes) {
      for (const fusenorm_kind kind : kKinds) {
        Problem problem = OneRow(kind, Noise(random, type, cols));
        problem.y_type = type;
        if (random.OneIn(2)) {
          problem.residual = Noise(random, type, cols);
          problem.sum_type = type;
        }
        const Outputs outputs = Solve(problem);
        ASSERT_EQ(Violation(problem, outputs), "");
        ASSERT_EQ(Solve(problem, {.at_start = true}), outputs);
      }
    }
  }
}

TEST(HardRows, RowAloneHasItsBitsInABatch) {
  Problem batch = OneRow(FUSENORM_LAYER_NORM, Row(0, 1, 200));
  batch.x = Row(3, 1, 256 * 200);
  const Floats all = SolveY(batch);
  for (const size_t row : {0, 101, 255}) {
    const float* in_batch = all.data() + row * 200;
    EXPECT_EQ(SolveY(batch.Rows(row, row + 1)), Floats(in_batch, in_batch + 200));
  }
}

TEST(HardRows, WeightOffsetIsAddedInFloat32) {
  Problem problem{FUSENORM_RMS_NORM, 64, Row(0, 1, 64, FUSENORM_BF16)};
  Floats expected = SolveY(problem);
  for (float& z : expected) z *= 1.00390625f;
  problem.weight = {FUSENORM_BF16, Floats(64, 0x1p-8f)};
  problem.weight_offset = 1;
  EXPECT_EQ(SolveY(problem), expected);
}

TEST(HardRows, Bf16StoreRoundsAndDoesNotTruncate) {
  Problem problem{FUSENORM_RMS_NORM, 64, {FUSENORM_BF16, Floats(8 * 64, 1)}, 0};
  problem.weight = {FUSENORM_F32, Floats(64, 1 + 3 * 0x1p-9f)};
  problem.y_type = FUSENORM_BF16;
  EXPECT_THAT(SolveY(problem), Each(1.0078125f));
  EXPECT_THAT(SolveY(problem.Rows(0, 1)), Each(1.0078125f));
}

}  // namespace
}  // namespace fusenorm::test
