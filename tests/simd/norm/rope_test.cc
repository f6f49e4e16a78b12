// The RMSNorm of heads with their rotation: seeded random calls, between guard pages.

#include "fusenorm/rope.hpp"

#include <cmath>

#include "tests/support/golden_hashes.h"
#include "tests/support/norm_reference.h"
#include "tests/support/refusal.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

struct RopeProblem {
  explicit RopeProblem(Seeded& random) {
    const size_t size = random.OneIn(20)  ? 4200
                        : random.OneIn(3) ? 2 + random.Below(150)
                                          : random.Pick<size_t>({32, 64, 80, 128});
    const size_t tokens = 1 + random.Below(3), heads = 1 + random.Below(size > 200 ? 2 : 21);
    args = fusenorm_rope_args_init(tokens, heads, size, random.Pick({1e-6f, 0.0f, 3.0f}));
    pairs = random.OneIn(2) ? size / 2 : 1 + random.Below(size / 2);
    if (2 * pairs != size) args.pairs = pairs;
    args.interleaved = random.OneIn(2);
    args.no_norm = random.OneIn(6);
    x = Noise(random, random.FloatType(), tokens * heads * size, 0.5, 3);
    if (args.no_norm == 0) {
      if (!random.OneIn(6)) weight = Noise(random, random.FloatType(), size, 0.5);
      if (random.OneIn(4)) args.weight_offset = 1;
      if (random.OneIn(3)) x.values.clear();
      while (x.values.size() < tokens * heads * size)
        AppendHardValues(random, x.type, size, x.values);
      x = {x.type, x.values};
      if (random.OneIn(10)) x.values[random.Below(x.values.size())] = INFINITY;
    }
    cos = Noise(random, random.FloatType(), tokens * pairs, 0, 0.7);
    sin = Noise(random, random.FloatType(), tokens * pairs, 0, 0.7);
  }

  template <class Runner>
  Bytes Solve(const Placement& placement, const Runner& run) const {
    const size_t cols = args.heads * args.head_dim;
    const PlacedRows placed(x, cols, placement), apart(x.type, args.tokens, cols, placement);
    const PlacedRows cosines(cos, pairs, placement), sines(sin, pairs, placement);
    const PlacedRows weights(weight.present() ? weight : x, args.head_dim, placement);
    const PlacedRows& y = placement.y == Replaces::kX ? placed : apart;
    fusenorm_rope_args call = args;
    call.x = placed.input();
    if (weight.present()) call.weight = weights.input();
    call.cos = cosines.input();
    call.sin = sines.input();
    call.y = y.output();
    run(call);
    return Canonical(x.type, y.Read());
  }

  Bytes Solve() const {
    return Solve({}, [](const fusenorm_rope_args& call) { Run(call); });
  }

  // In units of the magnitudes of a result's two terms.
  double WorstError(const std::vector<float>& y) const {
    double worst = 0;
    const size_t size = args.head_dim;
    for (size_t at = 0; at < y.size(); at += size) {
      std::vector<double> n(x.values.data() + at, x.values.data() + at + size);
      if (args.no_norm == 0) n = Standardize(FUSENORM_RMS_NORM, n, args.eps).z;
      for (size_t i = 0; i < size; ++i)
        n[i] *= (weight.present() ? weight.values[i] : 1) + args.weight_offset;
      const auto compare = [&](size_t i, double first, double second) {
        worst = std::max(worst, UnitsOff(y[at + i], first + second,
                                         std::fabs(first) + std::fabs(second), 0x1p-120));
      };
      for (size_t pair = 0; pair < pairs; ++pair) {
        const size_t a = args.interleaved != 0 ? 2 * pair : pair,
                     b = a + (args.interleaved != 0 ? 1 : pairs);
        const size_t angle = at / size / args.heads * pairs + pair;
        compare(a, n[a] * cos.values[angle], -n[b] * sin.values[angle]);
        compare(b, n[b] * cos.values[angle], n[a] * sin.values[angle]);
      }
      for (size_t i = 2 * pairs; i < size; ++i) compare(i, n[i], 0);
    }
    return worst;
  }

  fusenorm_rope_args args;
  size_t pairs;
  Matrix x, weight, cos, sin;
};

TEST(Rope, RandomCallsMatchFloat64AndTheGoldenHashOnAnyThreads) {
  Seeded random(kRopeHash.seed);
  uint64_t hash = kEmptyHash;
  for (int i = 0; i < 150; ++i) {
    const RopeProblem problem(random);
    RopeProblem wide = problem;
    wide.x.type = FUSENORM_F32;
    const std::vector<float> floats = Decode(FUSENORM_F32, wide.Solve());
    ASSERT_LE(problem.WorstError(floats), 18) << i;
    const Bytes y = problem.Solve();
    ASSERT_TRUE(y == Encode(problem.x.type, floats)) << i;
    hash = Hash(hash, y);
    const size_t count = 2 + random.Below(70);
    const auto share = [&](const fusenorm_rope_args& call) {
      EagerPool pool(count);
      if (i % 2 == 0) return fusenorm::Run(call, &pool);
      for (size_t index = 0; index < count; ++index) RunShard(call, index, count);
    };
    ASSERT_TRUE(problem.Solve(RandomPlacement(random), share) == y) << i;
  }
  ExpectGolden(kRopeHash, hash);
}

TEST(Rope, HasTheBitsOfTheNormAndThenTheRotationInFloat32) {
  Seeded random(1);
  for (int i = 0; i < 40; ++i) {
    RopeProblem fused(random);
    if (fused.args.no_norm != 0) continue;
    fused.x.type = FUSENORM_F32;
    RopeProblem rotation = fused;
    rotation.x.values = SolveY({.kind = FUSENORM_RMS_NORM,
                                .cols = fused.args.head_dim,
                                .x = fused.x,
                                .eps = fused.args.eps,
                                .weight = fused.weight,
                                .weight_offset = fused.args.weight_offset});
    rotation.weight = {};
    rotation.args.weight_offset = 0;
    rotation.args.no_norm = 1;
    ASSERT_TRUE(fused.Solve() == rotation.Solve()) << i;
  }
}

TEST(Rope, ABadArgumentIsRefusedByFieldAndNothingIsWritten) {
  using Args = fusenorm_rope_args;
  const std::pair<const char*, void (*)(Args&)> cases[] = {
      {"args.size", [](Args& a) { a.size += 8; }},
      {"eps", [](Args& a) { a.eps = -1; }},
      {"weight_offset", [](Args& a) { a.weight_offset = NAN; }},
      {"no_norm", [](Args& a) { a.no_norm = 1; }},
      {"pairs is 3", [](Args& a) { a.pairs = 3; }},
      {"head_dim is 3", [](Args& a) { a.head_dim = 3; }},
      {"heads * head_dim", [](Args& a) { a.heads = SIZE_MAX; }},
      {"sin.data is null", [](Args& a) { a.sin.data = nullptr; }},
      {"cos.type", [](Args& a) { a.cos.type = FUSENORM_Q8_0; }},
      {"x.stride", [](Args& a) { a.x.stride = 4; }},
      {"y.type", [](Args& a) { a.y.type = FUSENORM_F16; }},
      {"y overlaps cos", [](Args& a) { a.cos.data = a.y.data; }},
  };
  for (const auto& [words, spoil] : cases) {
    const std::vector<float> ones(16, 1);
    std::vector<float> y(16, 7);
    Args args = fusenorm_rope_args_init(2, 2, 4, 0);
    args.x = args.weight = args.cos = args.sin = Input(ones.data());
    args.y = Output(y.data());
    spoil(args);
    EXPECT_THAT(RefusalOf([&] { fusenorm::Run(args); }), testing::HasSubstr(words));
    EXPECT_THAT(y, testing::Each(7));
  }
}

}  // namespace
}  // namespace fusenorm::test
