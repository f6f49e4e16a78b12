// Narrow attention against float64 and its stated bound, on ordinary and hard inputs.

#include <cmath>
#include <cstdio>

#include "fusenorm/product.h"
#include "tests/support/attention_problem.h"
#include "tests/support/golden_hashes.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using Args = fusenorm_attention_args;

// In float32, so that a test can scale its values.
AttentionProblem Narrow(Seeded& random, Args shape) {
  shape.narrow = 1;
  AttentionProblem problem(random, shape);
  problem.q.type = problem.k.type = problem.v.type = FUSENORM_F32;
  return problem;
}

double Longest(const Matrix& rows, size_t dim) {
  double most = 0;
  for (size_t at = 0; at < rows.values.size(); at += dim) {
    double squares = 0;
    for (size_t i = at; i < at + dim; ++i) squares += double{rows.values[i]} * rows.values[i];
    most = std::max(most, squares);  // Which passes over a NaN.
  }
  return std::sqrt(most);
}

// Checks the bound of docs/numerics.md. Returns the root mean square error over that of the result,
// from column `first` of each head on.
double CheckedError(const AttentionProblem& problem, const Bytes& y, size_t first = 0) {
  const size_t dim = problem.shape.head_dim, width = problem.value_dim();
  const double root = std::sqrt(dim),
               scale = problem.shape.scale != 0 ? std::abs(problem.shape.scale) : 1 / root;
  const double reach = std::min(128.0, scale * Longest(problem.q, dim) * Longest(problem.k, dim));
  Doubles sizes;
  const Doubles expected = problem.Expected(&sizes), values = ValuesOf(FUSENORM_F32, y);
  double errors = 0, squares = 1e-300;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(values[i] - expected[i]);
    if (!(error <= sizes[i / width] * (0x1p-8 + root * reach * 0x1p-13))) {
      ADD_FAILURE() << "y[" << i << "] is " << values[i] << ", not " << expected[i];
      return 1;
    }
    if (i % width >= first) errors += error * error, squares += expected[i] * expected[i];
  }
  return std::sqrt(errors / squares);
}

bool HasShorts() {
  const char* kernel = nullptr;
  Check(fusenorm_product_kernel(FUSENORM_Q8_0, &kernel));
  return TargetName().starts_with("avx") || std::string_view(kernel) == "neon_i8mm";
}

TEST(NarrowAttention, RandomCallsMeetTheBoundWithTheSameBitsHoweverTheyAreShared) {
  Seeded random(kFewQueriesHash.seed);
  uint64_t few_hash = kEmptyHash, q8_hash = kEmptyHash, many_hash = kEmptyHash;
  size_t rounded = 0;
  double worst = 0;
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const AttentionProblem problem = RandomModernProblem(random, /*narrow=*/true);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    const double error = CheckedError(problem, y);
    ASSERT_LT(error, 1e-3);
    worst = std::max(worst, error);
    rounded += error > 1e-5 ? 1 : 0;
    const fusenorm_type type = problem.value_dim() % 32 == 0 ? FUSENORM_Q8_0 : FUSENORM_BF16;
    const AttentionProblem::Runner ways[] = {InShards(2 + random.Below(20)), [&](Args args) {
                                               EagerPool pool(AttentionProblem::kThreads);
                                               if (trial % 4 == 1) args.scratch_bytes = 0;
                                               fusenorm::Run(args, &pool);
                                             }};
    ASSERT_TRUE(IsNarrowed(type, problem.Solve(random, type, ways[trial % 2]), y));
    const bool many = problem.shape.queries * problem.shape.heads >= 32 * problem.shape.kv_heads;
    uint64_t& hash = many ? many_hash : problem.k.type == FUSENORM_Q8_0 ? q8_hash : few_hash;
    hash = Hash(hash, y);
  }
  std::printf("narrow attention: %zu calls were rounded, by %.1e at most\n", rounded, worst);
  ExpectGolden(kFewQueriesHash, few_hash);
  if (TargetName().starts_with("avx")) ExpectGolden(kFewOnQ8Hash, q8_hash);
  if (!HasShorts()) return;
  EXPECT_GT(rounded, 20u);
  ExpectGolden(kShortsHash, many_hash);
}

TEST(NarrowAttention, AFewHugeChannelsCostTheOthersNothing) {
  Seeded random(1);
  for (const bool in_keys : {true, false}) {
    AttentionProblem problem = Narrow(random, Shape(36, 300, 1, 1, 64));
    std::vector<float>& values = (in_keys ? problem.k : problem.v).values;
    for (size_t at = 0; at < values.size(); at += 64) {
      for (size_t i = at; i < at + 3; ++i)
        values[i] = in_keys ? values[i] + 1000 : values[i] * 1000;
    }
    EXPECT_LT(CheckedError(problem, problem.Solve(random, FUSENORM_F32), 3), 3e-4) << in_keys;
  }
}

TEST(NarrowAttention, RowsOfVeryUnequalSizeMeetTheBound) {
  Seeded random(2);
  for (const int most : {20, 100}) {
    AttentionProblem problem = Narrow(random, Shape(50, 300, 1, 1, 32, /*causal=*/true));
    for (Matrix* matrix : {&problem.q, &problem.k, &problem.v}) {
      for (size_t at = 0; at < matrix->values.size(); at += 32) {
        const int power =
            (matrix == &problem.v ? most / 2 : 0) - static_cast<int>(random.Below(most));
        const float factor = random.OneIn(20) ? 0 : std::ldexp(1.0f, power);
        for (size_t i = at; i < at + 32; ++i) matrix->values[i] *= factor;
      }
    }
    EXPECT_LT(CheckedError(problem, problem.Solve(random, FUSENORM_F32)), 5e-4) << most;
  }
}

// As a sink has, it may have a tiny value.
TEST(NarrowAttention, OneDominantKeyLeavesTheOthersTheirShare) {
  Seeded random(3);
  for (const float lead : {6.0f, 11.0f, 30.0f}) {
    for (const float size : {1.0f, 1e-4f}) {
      AttentionProblem problem = Narrow(random, Shape(32, 256, 1, 1, 64));
      for (size_t at = 0; at < problem.q.values.size(); at += 64) problem.q.values[at] = 8;
      for (size_t at = 0; at < problem.k.values.size(); at += 64)
        problem.k.values[at] = at == 0 ? lead : 0;
      for (size_t i = 0; i < 64; ++i) problem.v.values[i] *= size;
      EXPECT_LT(CheckedError(problem, problem.Solve(random, FUSENORM_F32)), 1e-3)
          << lead << ", " << size;
    }
  }
}

// Every value is then the largest code, and every weight as large as a sum allows.
TEST(NarrowAttention, AFlatSoftmaxOver100000KeysIsTheMean) {
  Seeded random(4);
  AttentionProblem problem = Narrow(random, Shape(32, 100'000, 1, 1, 2));
  std::ranges::fill(problem.k.values, 0.5f);
  for (size_t at = 0; at < problem.v.values.size(); at += 2)
    problem.v.values[at] = -3, problem.v.values[at + 1] = 2 + problem.v.values[at + 1] / 8;
  EXPECT_LT(CheckedError(problem, problem.Solve(random, FUSENORM_F32)), 3e-4);
}

TEST(NarrowAttention, WhatAHiddenKeyHoldsChangesNoBit) {
  Seeded random(5);
  for (const size_t queries : {1, 3, 60}) {
    AttentionProblem problem = Narrow(random, Shape(queries, 300, 2, 1, 32));
    std::vector<float> mask(queries * 300);
    for (size_t i = 0; i < mask.size(); ++i) mask[i] = i % 300 % 7 == 3 ? -INFINITY : 0;
    problem.mask = {FUSENORM_F16, mask};
    const Bytes clean = problem.Solve(random, FUSENORM_F32);
    for (size_t key = 3; key < 300; key += 7) {
      for (Matrix* matrix : {&problem.k, &problem.v})
        std::fill_n(&matrix->values[key * 32], 32, random.Pick({NAN, INFINITY, 1e20f}));
    }
    EXPECT_TRUE(clean == problem.Solve(random, FUSENORM_F32)) << queries;
  }
}

TEST(NarrowAttention, AKeyThatIsNotFiniteReachesOnlyThoseThatSeeIt) {
  Seeded random(6);
  for (int trial = 0; trial < 12; ++trial) {
    const size_t queries = trial < 6 ? 4 : 100, key = 200 - queries / 2;
    AttentionProblem problem = Narrow(random, Shape(queries, 200, 1, 1, 32, /*causal=*/true));
    const Doubles clean = problem.Expected();
    std::fill_n(&(trial % 3 == 0 ? problem.k : problem.v).values[key * 32], 32,
                trial % 3 == 1 ? INFINITY : NAN);
    const Doubles y =
        ValuesOf(FUSENORM_F32, problem.Solve(random, FUSENORM_F32, InShards(1 + trial % 2)));
    for (size_t i = 0; i < y.size(); ++i) {
      ASSERT_TRUE(problem.Sees(i / 32, key) ? !std::isfinite(y[i])
                                            : std::abs(y[i] - clean[i]) < 1e-3)
          << trial << ", " << i;
    }
  }
}

TEST(NarrowAttention, LatentHeadsAndManyGroupsMeetTheBound) {
  Seeded random(7);
  for (Args shape :
       {Shape(1, 260, 4, 1, 576), Shape(1, 140, 52, 1, 576), Shape(450, 450, 1, 1, 16, true),
        Shape(1, 200, 72, 9, 128), Shape(6, 200, 8, 2, 128)}) {
    if (shape.head_dim == 576) shape.value_dim = 512;
    const AttentionProblem problem = Narrow(random, shape);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    EXPECT_LT(CheckedError(problem, y), 5e-4);
    EXPECT_TRUE(y == problem.Solve(random, FUSENORM_F32, InShards(3)));
  }
}

TEST(NarrowAttention, ScatteredKeysGiveTheBitsOfTheSameInOrder) {
  Seeded random(8);
  for (const size_t queries : {2, 40}) {
    AttentionProblem stored = Narrow(random, Shape(queries, 200, 1, 1, 32));
    stored.Quantize(random, stored.k, FUSENORM_Q5_1);
    AttentionProblem in_order = stored;
    std::vector<int32_t> indices;
    for (size_t key = 0; key < 200; ++key) {
      const size_t token = indices.emplace_back(key < 128 ? 150 - key : random.Below(200));
      std::copy_n(&stored.k_blocks[token * 24], 24, &in_order.k_blocks[key * 24]);
      std::copy_n(&stored.v.values[token * 32], 32, &in_order.v.values[key * 32]);
    }
    EXPECT_TRUE(in_order.Solve(random, FUSENORM_F32) ==
                stored.Solve(random, FUSENORM_F32, [&](Args args) {
                  args.key_indices = indices.data();
                  args.stored_tokens = 200;
                  fusenorm::Run(args);
                }));
  }
}

TEST(NarrowAttention, TheWorkspaceStopsGrowingAndAShortOneIsRefused) {
  Seeded random(9);
  const AttentionProblem problem = Narrow(random, Shape(1000, 1000, 1, 1, 8));
  Args huge = problem.shape;
  huge.queries = huge.keys = 1 << 30;
  EXPECT_EQ(WorkspaceBytes(huge, 1), WorkspaceBytes(problem.shape, 1));
  EXPECT_EQ(ScratchBytes(huge), 0u);
  if (!HasShorts()) return;
  problem.Solve(random, FUSENORM_F32, [](Args args) {
    args.workspace_bytes = WorkspaceBytes(args, 1) - 1;
    EXPECT_EQ(fusenorm_run_attention(&args, nullptr), FUSENORM_INVALID_ARGUMENT);
    EXPECT_TRUE(std::string_view(fusenorm_last_error()).starts_with("workspace_bytes is"));
  });
}

}  // namespace
}  // namespace fusenorm::test
