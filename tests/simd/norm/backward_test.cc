// The backward pass: seeded random calls between guard pages, against float64.

#include "fusenorm/backward.hpp"

#include <cmath>
#include <cstdio>
#include <list>

#include "tests/support/golden_hashes.h"
#include "tests/support/norm_reference.h"
#include "tests/support/refusal.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using Args = fusenorm_backward_args;
using Gradients = std::array<Bytes, 3>;  // Of x, the weight and the bias.
using Runner = std::function<void(const Args&)>;

struct BackwardProblem {
  Gradients Solve(
      const Placement& placement = {}, const Runner& run = [](const Args& call) { Run(call); },
      unsigned wanted = 7) const {
    std::list<PlacedRows> placed;
    const auto input = [&](const Matrix& matrix) {
      return matrix.present() ? placed.emplace_back(matrix, args.cols, placement).input()
                              : fusenorm_input{};
    };
    Args call = args;
    call.x = input(x);
    call.dy = input(dy);
    const bool in_place =
        placement.y != Replaces::kNothing && x.type == result_type && dy.type == result_type;
    const PlacedRows* replaced = placement.y == Replaces::kX ? &placed.front() : &placed.back();
    call.weight = input(weight);
    call.dsum = input(dsum);
    const PlacedRows* results[] = {
        in_place ? replaced : &placed.emplace_back(result_type, args.rows, args.cols, placement),
        &placed.emplace_back(result_type, 1, args.cols, placement),
        &placed.emplace_back(result_type, 1, args.cols, placement)};
    fusenorm_output* outputs[] = {&call.dx, &call.dweight, &call.dbias};
    for (size_t i = 0; i < 3; ++i) {
      if ((wanted >> i & 1) != 0) *outputs[i] = results[i]->output();
    }
    call.scratch_bytes = ScratchBytes(call);
    if (call.scratch_bytes != 0)
      call.scratch =
          placed.emplace_back(FUSENORM_F32, 1, call.scratch_bytes / 4, placement).floats();
    run(call);
    Gradients gradients;
    for (size_t i = 0; i < 3; ++i) {
      if ((wanted >> i & 1) != 0) gradients[i] = Canonical(result_type, results[i]->Read());
    }
    return gradients;
  }

  // Each gradient in float64, with the size that docs/numerics.md holds its error to.
  struct Reference {
    std::vector<double> values[3];
    std::vector<double> sizes[3];
  };

  Reference InFloat64() const {
    const size_t cols = args.cols;
    const auto n = static_cast<double>(cols);
    Reference exact;
    for (size_t i = 1; i < 3; ++i) exact.values[i] = exact.sizes[i] = std::vector<double>(cols);
    for (size_t at = 0; at < x.values.size(); at += cols) {
      const Exact row =
          Standardize(args.kind, {x.values.data() + at, x.values.data() + at + cols}, args.eps);
      std::vector<double> g(cols);
      double mean_g = 0, mean_gz = 0, squares = 0;
      for (size_t i = 0; i < cols; ++i) {
        g[i] = double{dy.values[at + i]} *
               ((weight.present() ? weight.values[i] : 1) + args.weight_offset);
        if (args.kind == FUSENORM_LAYER_NORM) mean_g += g[i] / n;
        mean_gz += g[i] * row.z[i] / n;
        squares += g[i] * g[i] / n;
      }
      for (size_t i = 0; i < cols; ++i) {
        const double other = dsum.present() ? dsum.values[at + i] : 0,
                     reach = 1 + std::fabs(row.z[i]);
        exact.values[0].push_back(row.inverse_std * (g[i] - mean_g - row.z[i] * mean_gz) + other);
        exact.sizes[0].push_back(row.inverse_std * (std::fabs(g[i]) + std::sqrt(squares) * reach) +
                                 std::fabs(other));
        exact.values[1][i] += dy.values[at + i] * row.z[i];
        exact.sizes[1][i] += std::fabs(dy.values[at + i]) * reach;
        exact.values[2][i] += dy.values[at + i];
        exact.sizes[2][i] += std::fabs(dy.values[at + i]);
      }
    }
    return exact;
  }

  Args args;
  Matrix x, dy;
  Matrix weight = {}, dsum = {};
  fusenorm_type result_type = FUSENORM_F32;
};

BackwardProblem RandomBackward(Seeded& random) {
  const size_t cols = random.OneIn(16)  ? 4200
                      : random.OneIn(3) ? random.Pick<size_t>({32, 256, 768})
                                        : 1 + random.Below(300);
  const size_t rows = 1 + random.Below(cols > 300 ? 4 : 50);
  const bool mixed = random.OneIn(2);
  const fusenorm_type common = random.FloatType();
  const auto type = [&] { return mixed ? random.FloatType() : common; };
  const fusenorm_kind kind = kKinds[random.Below(2)];
  BackwardProblem p{
      fusenorm_backward_args_init(kind, rows, cols, random.Pick({1e-5f, 0.0f, 3.0f})), {}, {}};
  p.x.type = type();
  for (size_t row = 0; row < rows; ++row) AppendHardValues(random, p.x.type, cols, p.x.values);
  p.x = {p.x.type, p.x.values};
  if (random.OneIn(16)) p.x.values[random.Below(rows * cols)] = NAN;
  const fusenorm_type dy_type = type();
  p.dy = Noise(random, dy_type, rows * cols, random.Pick({0, 0, 5}));
  if (!random.OneIn(5)) p.weight = Noise(random, type(), cols, 0.5);
  if (random.OneIn(2)) p.dsum = Noise(random, type(), rows * cols);
  if (random.OneIn(5)) p.args.weight_offset = 1;
  p.result_type = type();
  return p;
}

TEST(Backward, RandomCallsMatchFloat64AndTheGoldenHashOnAnyThreads) {
  Seeded random(kBackwardHash.seed);
  uint64_t hash = kEmptyHash;
  double worst = 0;
  for (int i = 0; i < 150; ++i) {
    const BackwardProblem problem = RandomBackward(random);
    BackwardProblem wide = problem;
    wide.result_type = FUSENORM_F32;
    const Gradients floats = wide.Solve(), got = problem.Solve();
    const BackwardProblem::Reference exact = problem.InFloat64();
    const size_t count = 2 + random.Below(6);
    const unsigned wanted = 1 + random.Below(7);
    const Runner share = [&](const Args& call) {
      EagerPool pool(count * count);
      if (i % 2 == 0) return fusenorm::Run(call, &pool);
      for (size_t index = count; index-- > 0;) RunShard(call, index, count);
      for (size_t index = count; index-- > 0;) FinishShard(call, index, count);
    };
    const Gradients again = problem.Solve(RandomPlacement(random), share, wanted);
    for (size_t k = 0; k < 3; ++k) {
      const std::vector<float> values = Decode(FUSENORM_F32, floats[k]);
      for (size_t j = 0; j < values.size(); ++j)
        worst =
            std::max(worst, UnitsOff(values[j], exact.values[k][j], exact.sizes[k][j], 0x1p-120));
      ASSERT_LE(worst, 32) << i << ", " << k;
      ASSERT_TRUE(got[k] == Encode(problem.result_type, values)) << i << ", " << k;
      ASSERT_TRUE((wanted >> k & 1) == 0 || again[k] == got[k]) << i << ", " << k;
      hash = Hash(hash, got[k]);
    }
  }
  std::printf("worst gradient: %.2f of 32 units\n", worst);
  ExpectGolden(kBackwardHash, hash);
}

// A call that wants one gradient takes the general loops.
TEST(Backward, OrdinaryRowsOfOneTypeHaveTheBitsOfEachGradientAlone) {
  Seeded random(3);
  for (int i = 0; i < 24; ++i) {
    const fusenorm_type type = random.FloatType();
    const size_t rows = 2 + random.Below(20), cols = 32 * (1 + random.Below(20));
    BackwardProblem problem{fusenorm_backward_args_init(kKinds[i % 2], rows, cols, 1e-5f),
                            Noise(random, type, rows * cols), Noise(random, type, rows * cols),
                            Noise(random, type, cols, 1)};
    problem.result_type = type;
    if (i % 4 < 2) problem.dsum = Noise(random, type, rows * cols);
    const Runner run = [](const Args& call) { fusenorm::Run(call); };
    const unsigned wanted = problem.args.kind == FUSENORM_LAYER_NORM ? 7 : 3;
    const Gradients all = problem.Solve(RandomPlacement(random), run, wanted);
    problem.weight = {FUSENORM_F32, problem.weight.values};
    for (unsigned k = 0; (wanted >> k) != 0; ++k) {
      ASSERT_TRUE(problem.Solve({}, run, 1u << k)[k] == all[k]) << i << ", " << k;
    }
  }
}

TEST(Backward, ALargeMeanOrHugeValuesStayWithin2eMinus6OfTheLargest) {
  Seeded random(1);
  constexpr size_t kRows = 70, kCols = 300;
  for (const fusenorm_kind kind : kKinds) {
    for (const auto& [mean, spread] :
         {std::pair{1e4, 1.0}, {0.0, 1e20}, {1e20, 1e15}, {0.0, 1e-32}}) {
      const BackwardProblem problem{fusenorm_backward_args_init(kind, kRows, kCols, 0),
                                    Noise(random, FUSENORM_F32, kRows * kCols, mean, spread),
                                    Noise(random, FUSENORM_F32, kRows * kCols),
                                    Noise(random, FUSENORM_F32, kCols, 1)};
      const Gradients got = problem.Solve();
      const BackwardProblem::Reference exact = problem.InFloat64();
      for (size_t k = 0; k < 3; ++k) {
        const auto [low, high] = std::ranges::minmax(exact.values[k]);
        const std::vector<float> values = Decode(FUSENORM_F32, got[k]);
        for (size_t j = 0; j < values.size(); ++j)
          ASSERT_NEAR(values[j], exact.values[k][j], 2e-6 * std::max(-low, high))
              << mean << ", " << spread;
      }
    }
  }
}

TEST(Backward, NoRowsGiveZeros) {
  std::vector<float> dbias(3, 7);
  Args args = fusenorm_backward_args_init(FUSENORM_LAYER_NORM, 0, 3, 0);
  args.dbias = Output(dbias.data());
  fusenorm::Run(args);
  EXPECT_THAT(dbias, testing::Each(0));
}

TEST(Backward, ABadArgumentIsRefusedByFieldAndNothingIsWritten) {
  const std::pair<const char*, void (*)(Args&)> cases[] = {
      {"args.size", [](Args& a) { a.size += 8; }},
      {"kind is 2", [](Args& a) { a.kind = FUSENORM_L2_NORM; }},
      {"eps", [](Args& a) { a.eps = NAN; }},
      {"weight_offset", [](Args& a) { a.weight_offset = INFINITY; }},
      {"dy.data is null", [](Args& a) { a.dy.data = nullptr; }},
      {"dx.type", [](Args& a) { a.dx.type = FUSENORM_Q8_0; }},
      {"dweight.type", [](Args& a) { a.dweight.type = FUSENORM_I8; }},
      {"dbias overlaps dweight", [](Args& a) { a.dbias = a.dweight; }},
      {"scratch has 127 bytes", [](Args& a) { a.scratch_bytes -= 1; }},
      {"scratch has 0 bytes", [](Args& a) { a.scratch = nullptr; }},
      {"scratch overlaps dx", [](Args& a) { a.scratch = a.dx.data; }},
  };
  for (const auto& [words, spoil] : cases) {
    const std::vector<float> ones(8, 1);
    std::vector<float> written(44, 7);
    Args args = fusenorm_backward_args_init(FUSENORM_RMS_NORM, 2, 4, 0);
    args.x = args.dy = Input(ones.data());
    args.dx = Output(written.data());
    args.dweight = Output(&written[8]);
    args.scratch = &written[12];
    args.scratch_bytes = ScratchBytes(args);
    spoil(args);
    EXPECT_THAT(RefusalOf([&] { fusenorm::Run(args); }), testing::HasSubstr(words));
    EXPECT_THAT(written, testing::Each(7));
  }
}

}  // namespace
}  // namespace fusenorm::test
