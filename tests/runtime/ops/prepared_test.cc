// A prepared call, and a lone row by any call, have the bits and the refusals of the full one.

#include <gmock/gmock.h>

#include <cmath>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/norm_problem.h"

namespace fusenorm::test {
namespace {

// On memory that it was not prepared with, and that it would crash on.
fusenorm_status RunPrepared(const fusenorm_args& args, size_t shards) {
  fusenorm_args elsewhere = args;
  const auto move = [](auto*& data) {
    if (data != nullptr)
      data = reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(data) ^ uintptr_t{1} << 60);
  };
  move(elsewhere.x.data), move(elsewhere.residual.data), move(elsewhere.sum.data),
      move(elsewhere.y.data);
  const fusenorm_prepared prepared = Prepare(elsewhere);
  if (shards == 0) {
    return fusenorm_run_prepared(&prepared, args.x.data, args.residual.data, args.sum.data,
                                 args.y.data, nullptr);
  }
  for (size_t index = 0; index < shards; ++index) {
    Check(fusenorm_run_prepared_shard(&prepared, args.x.data, args.residual.data, args.sum.data,
                                      args.y.data, index, shards));
  }
  return FUSENORM_OK;
}

TEST(Prepared, AnyCallHasTheBitsOfTheFullOne) {
  Seeded random(1);
  for (int i = 0; i < 200; ++i) {
    const Problem problem = i % 4 == 0 ? RandomBlockFusion(random) : RandomProblem(random);
    Placement placement = RandomPlacement(random);
    placement.statistics = random.OneIn(4);
    const Outputs full = Solve(problem, placement);
    const size_t shards = problem.y_fixed_scale != 0 ? 0 : random.Below(3);
    placement.run = [shards](const fusenorm_args& args) { return RunPrepared(args, shards); };
    ASSERT_TRUE(Solve(problem, placement) == full) << i << ", " << problem.Describe();
  }
}

// Asking for its statistics takes a row the long way.
TEST(Prepared, ALoneRowHasTheBitsOfTheLongWay) {
  Seeded random(2);
  for (int i = 0; i < 600; ++i) {
    const fusenorm_type type = random.FloatType();
    const size_t cols = 30 + random.Below(random.Pick<size_t>({5, 200, 200, 4200}));
    const auto row = [&] {
      if (!random.OneIn(4)) return Noise(random, type, cols, random.Pick({0, 0, 1, 100}));
      std::vector<float> values;
      AppendHardValues(random, type, cols, values);
      return Matrix(type, values);
    };
    Problem problem{.kind = static_cast<fusenorm_kind>(random.Below(3)),
                    .cols = cols,
                    .x = row(),
                    .y_type = type};
    if (!random.OneIn(5)) problem.weight = Noise(random, type, cols);
    if ((problem.kind == FUSENORM_LAYER_NORM) != random.OneIn(8))
      problem.bias = Noise(random, type, cols);
    if (random.OneIn(2)) problem.residual = row();
    if (problem.residual.present() && random.OneIn(2)) problem.sum_type = type;
    if (random.OneIn(8)) problem.eps = 0;
    const Outputs full = Solve(problem);
    Placement placement = RandomPlacement(random);
    placement.statistics = false;
    if (i % 2 == 0) placement.run = [](const fusenorm_args& args) { return RunPrepared(args, 0); };
    const Outputs lone = Solve(problem, placement);
    ASSERT_TRUE(lone.y == full.y && lone.sum == full.sum) << i << ", " << problem.Describe();
  }
}

// Here the root times the reciprocal rounds to another float than the root's reciprocal does.
TEST(Prepared, AFactorAtATieIsRoundedAsInFloat64) {
  for (const auto& [value, eps] : {std::pair(8.5f, 0x1.ba8804p-17f), {27.625f, 0x1.a157bp-17f}}) {
    std::vector<float> x(32, value), y(32);
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, 1, 32, eps);
    args.x.data = x.data(), args.y.data = y.data();
    fusenorm::Run(args);
    const double factor = 1 / std::sqrt(double{value} * value + eps);
    EXPECT_THAT(y, testing::Each(value * static_cast<float>(factor)));
  }
}

TEST(Prepared, BadPointersAreRefusedByNameWithNothingWritten) {
  for (const size_t rows : {1, 2}) {
    std::vector<float> memory(1024, 7);
    float *x = &memory[0], *residual = &memory[200], *sum = &memory[400], *y = &memory[600],
          *weight = &memory[800];
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, rows, 64, 1e-6f);
    args.x.data = x, args.residual.data = residual, args.sum.data = sum, args.y.data = y,
    args.weight.data = weight;
    const fusenorm_prepared prepared = Prepare(args), empty{};
    const auto expect = [&](fusenorm_status status, const char* words) {
      EXPECT_EQ(status, FUSENORM_INVALID_ARGUMENT) << words;
      EXPECT_THAT(fusenorm_last_error(), testing::HasSubstr(words));
    };
    const auto both = [&](const void* a, const void* b, void* c, void* d, const char* words) {
      expect(fusenorm_run_prepared(&prepared, a, b, c, d, nullptr), words);
      fusenorm_args other = args;
      other.x.data = a, other.residual.data = b, other.sum.data = c, other.y.data = d;
      expect(fusenorm_run(&other, nullptr), words);
    };
    both(nullptr, residual, sum, y, "x.data is null");
    both(x, residual, sum, nullptr, "y.data is null");
    both(reinterpret_cast<char*>(x) + 2, residual, sum, y, "x is misaligned");
    both(x, residual, sum, x + 63, "y overlaps x");
    both(x, residual, residual - 63, y, "sum overlaps residual");
    both(x, residual, sum, sum, "y overlaps sum");
    both(x, residual, sum, weight, "y overlaps weight");
    expect(fusenorm_run_prepared(&prepared, x, nullptr, sum, y, nullptr), "residual and sum");
    expect(fusenorm_run_prepared(&empty, x, nullptr, nullptr, y, nullptr), "prepared is empty");
    expect(fusenorm_run_prepared(nullptr, x, residual, sum, y, nullptr), "prepared is null");
    expect(fusenorm_run_prepared_shard(&prepared, x, residual, sum, y, 2, 2), "index is 2");
    args.eps = -1;
    fusenorm_prepared kept = prepared;
    expect(fusenorm_prepare(&args, &kept), "eps");
    expect(fusenorm_run(&args, nullptr), "eps");
    EXPECT_THAT(kept.opaque, testing::ElementsAreArray(prepared.opaque));
    EXPECT_THAT(memory, testing::Each(7.0f));
  }
}

}  // namespace
}  // namespace fusenorm::test
