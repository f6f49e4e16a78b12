// The public attention against float64, between guard pages, and its bits however it is run.

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "tests/support/attention_problem.h"
#include "tests/support/golden_hashes.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using Args = fusenorm_attention_args;

TEST(Attention, RandomCallsMatchFloat64AndTheGoldenHash) {
  Seeded random(kAttentionHash.seed);
  uint64_t hash = kEmptyHash;
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const AttentionProblem problem = RandomAttentionProblem(random);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    ASSERT_TRUE(Near(y, problem.Expected(), 5e-6));
    const fusenorm_type type =
        problem.shape.head_dim % 32 == 0 ? FUSENORM_Q8_0 : random.FloatType();
    const size_t shards = 2 + random.Below(20);
    const Bytes narrow = problem.Solve(random, type, InShards(shards));
    ASSERT_TRUE(IsNarrowed(type, narrow, y));
    hash = Hash(Hash(hash, y), narrow);
  }
  ExpectGolden(kAttentionHash, hash);
}

TEST(Attention, QuantizedCachesSinksSlopesAndOtherWidthsMatchFloat64) {
  Seeded random(kModernAttentionHash.seed);
  uint64_t hash = kEmptyHash;
  for (int trial = 0; trial < 60; ++trial) {
    const AttentionProblem problem = RandomModernProblem(random, /*narrow=*/false);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    ASSERT_TRUE(Near(y, problem.Expected(), 5e-6)) << trial;
    const fusenorm_type type = problem.value_dim() % 32 == 0 ? FUSENORM_Q8_0 : FUSENORM_F16;
    ASSERT_TRUE(IsNarrowed(type, problem.Solve(random, type, InShards(2 + trial % 9)), y)) << trial;
    hash = Hash(hash, y);
  }
  ExpectGolden(kModernAttentionHash, hash);
}

TEST(Attention, ValuesNearTheLargestFloatDoNotOverflow) {
  Seeded random(7);
  for (int trial = 0; trial < 8; ++trial) {
    Args shape = Shape(trial % 2 == 0 ? 2 : 20, 300, 1, 1, 32);
    shape.narrow = trial / 4;
    AttentionProblem problem(random, shape, /*spread=*/0.1);
    problem.v = {FUSENORM_F32, std::vector<float>(300 * 32, 1e37f)};
    if (trial % 4 < 2) problem.sinks = {FUSENORM_F32, {5}};
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    EXPECT_TRUE(Near(y, problem.Expected(), 1e32)) << trial;
    EXPECT_TRUE(y == problem.Solve(random, FUSENORM_F32, InShards(3))) << trial;
  }
}

TEST(Attention, WideHeadsAndLargeGroupsMatchFloat64) {
  Seeded random(1);
  for (const Args& shape :
       {Shape(2, 130, 2, 1, 1100), Shape(14, 20, 2, 1, 256), Shape(2, 140, 71, 1, 8)}) {
    const AttentionProblem problem(random, shape);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    EXPECT_TRUE(Near(y, problem.Expected(), 5e-6));
    EXPECT_TRUE(y == problem.Solve(random, FUSENORM_F32, InShards(7)));
  }
}

TEST(Attention, ScoresBeyondTheRangeOfExpAreHarmless) {
  Seeded random(2);
  const AttentionProblem problem(random, Shape(140, 140, 1, 1, 1, /*causal=*/true), /*spread=*/50);
  EXPECT_TRUE(Near(problem.Solve(random, FUSENORM_F32), problem.Expected(), 2e-3));
}

TEST(Attention, AQueryHasTheSameBitsAloneOnAnyPoolAndUnderAMask) {
  Seeded random(3);
  constexpr size_t kTokens = 300, kRowBytes = 2 * 5 * sizeof(float);
  for (const size_t window : {0, 1, 21, 129}) {
    AttentionProblem problem(random, Shape(kTokens, kTokens, 2, 1, 5, /*causal=*/true));
    problem.shape.window = window;
    const Bytes whole = problem.Solve(random, FUSENORM_F32);
    for (size_t token = 0; token < kTokens; token += 1 + random.Below(40)) {
      AttentionProblem alone = problem;
      alone.shape.queries = 1;
      alone.shape.keys = token + 1;
      alone.q.values.assign(&problem.q.values[token * 10], &problem.q.values[token * 10] + 10);
      alone.k.values.resize((token + 1) * 5);
      alone.v.values.resize((token + 1) * 5);
      EagerPool pool(1 + random.Below(5));
      const Bytes y =
          alone.Solve(random, FUSENORM_F32, [&](const Args& args) { fusenorm::Run(args, &pool); });
      ASSERT_EQ(std::memcmp(y.data(), &whole[token * kRowBytes], kRowBytes), 0)
          << window << ", " << token;
    }
    std::vector<float> mask(kTokens * kTokens);
    for (size_t i = 0; i < mask.size(); ++i)
      mask[i] = problem.Sees(i / kTokens, i % kTokens) ? 0 : -INFINITY;
    problem.mask = {FUSENORM_F16, mask};
    problem.shape.causal = 0;
    problem.shape.window = 0;
    EXPECT_TRUE(whole == problem.Solve(random, FUSENORM_F32)) << window;
  }
}

TEST(Attention, OneQueryOfOneHeadSharesItsKeysOnlyWithScratch) {
  Seeded random(4);
  const AttentionProblem problem(random, Shape(1, 1000, 1, 1, 4));
  const Bytes expected = problem.Solve(random, FUSENORM_F32);
  EXPECT_EQ(expected, problem.Solve(random, FUSENORM_F32, [](const Args& args) {
    const auto* scratch = static_cast<const uint8_t*>(args.scratch);
    for (size_t index = 0; index < 8; ++index) {  // Each takes one key block.
      const Bytes before(scratch, scratch + args.scratch_bytes);
      RunShard(args, index, 8);
      EXPECT_NE(before, Bytes(scratch, scratch + args.scratch_bytes));
    }
    for (size_t index = 0; index < 8; ++index) FinishShard(args, index, 8);
  }));
  EXPECT_EQ(expected, problem.Solve(random, FUSENORM_F32, [](Args args) {
    args.scratch_bytes -= 1;
    for (size_t index = 0; index < 8; ++index) RunShard(args, index, 8);
  }));
}

TEST(Attention, KeysThatAreScatteredOverACacheGiveTheBitsOfTheSameInOrder) {
  Seeded random(6);
  for (int trial = 0; trial < 20; ++trial) {
    const AttentionProblem stored = RandomAttentionProblem(random);
    AttentionProblem in_order = stored;
    const size_t cols = stored.shape.kv_heads * stored.shape.head_dim;
    const GuardedBuffer guarded(stored.shape.keys * sizeof(int32_t), /*at_start=*/false);
    auto* indices = reinterpret_cast<int32_t*>(guarded.data());
    for (size_t key = 0; key < stored.shape.keys; ++key) {
      const size_t token = random.Below(stored.shape.keys);
      indices[key] = token == 0 ? -5 : static_cast<int32_t>(token);
      std::copy_n(&stored.k.values[token * cols], cols, &in_order.k.values[key * cols]);
      std::copy_n(&stored.v.values[token * cols], cols, &in_order.v.values[key * cols]);
    }
    EXPECT_TRUE(in_order.Solve(random,
                               FUSENORM_F32) == stored.Solve(random, FUSENORM_F32, [&](Args args) {
      args.key_indices = indices;
      args.stored_tokens = args.keys;
      InShards(1 + trial % 3)(args);
    })) << trial;
  }
}

TEST(Attention, AKeyThatIsNotFiniteReachesOnlyThoseThatSeeIt) {
  Seeded random(5);
  for (int trial = 0; trial < 40; ++trial) {
    AttentionProblem problem = RandomAttentionProblem(random);
    const Doubles clean = ValuesOf(FUSENORM_F32, problem.Solve(random, FUSENORM_F32));
    const size_t key = random.Below(problem.shape.keys);
    const size_t cols = problem.shape.kv_heads * problem.shape.head_dim;
    Matrix& spoiled = trial % 3 == 0 ? problem.k : problem.v;
    std::fill_n(&spoiled.values[key * cols], cols, trial % 3 == 1 ? INFINITY : NAN);
    const Doubles y =
        ValuesOf(FUSENORM_F32, problem.Solve(random, FUSENORM_F32, InShards(1 + trial % 4)));
    for (size_t i = 0; i < y.size(); ++i) {
      const bool sees = problem.Sees(i / (problem.shape.heads * problem.shape.head_dim), key);
      ASSERT_TRUE(sees ? !std::isfinite(y[i]) : y[i] == clean[i]) << trial << ", " << i;
    }
  }
}

// They lie in pages that cannot be read.
TEST(Attention, HiddenKeyBlocksAreNotRead) {
  const size_t page = GuardedBuffer::PageBytes();
  const size_t dim = page / sizeof(float) / 128;
  const GuardedBuffer keys(3 * page, /*at_start=*/true);
  auto* values = reinterpret_cast<float*>(keys.data());
  std::fill_n(values, 3 * 128 * dim, 2.0f);
  keys.Forbid(1);
  std::vector<float> mask(3 * 128, 0), y(dim);
  std::fill_n(&mask[128], 128, -INFINITY);
  Args args = Shape(1, 3 * 128, 1, 1, dim);
  args.q.data = args.k.data = args.v.data = values;
  args.mask.data = mask.data();
  args.y.data = y.data();
  fusenorm::Run(args);
  EXPECT_THAT(y, testing::Each(2.0f));
}

TEST(Attention, NoKeysGiveZeros) {
  const float q[2] = {1, 2};
  std::vector<float> y(2, NAN);
  Args args = Shape(1, 0, 1, 1, 2);
  args.q.data = q;
  args.y.data = y.data();
  fusenorm::Run(args);
  EXPECT_THAT(y, testing::Each(0.0f));
}

}  // namespace
}  // namespace fusenorm::test
