// GroupNorm, InstanceNorm and BatchNorm, against the float64 reference.

#include "runtime/ops/channel_norm.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "fusenorm/fusenorm.hpp"
#include "runtime/ops/channel_checks.h"
#include "tests/support/channel_problem.h"
#include "tests/support/float_modes.h"
#include "tests/support/golden_hashes.h"
#include "tests/support/norm_reference.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr fusenorm_layout kLayouts[] = {FUSENORM_CHANNELS_FIRST, FUSENORM_CHANNELS_LAST};

ChannelProblem Shaped(fusenorm_channel_kind kind, fusenorm_layout layout, size_t batch,
                      size_t channels, size_t spatial, size_t groups = 0) {
  ChannelProblem problem{fusenorm_channel_args_init(kind, batch, channels, spatial, 1e-5f)};
  problem.shape.layout = layout;
  problem.shape.groups = groups;
  return problem;
}

TEST(ChannelNorm, ResultsMeetTheContractWithTheCommittedBits) {
  Seeded random(kChannelHash.seed);
  uint64_t hash = kEmptyHash;
  for (int i = 0; i < 250; ++i) {
    const ChannelProblem problem = RandomChannelProblem(random);
    const ChannelOutputs outputs = Solve(problem);
    ASSERT_EQ(Violation(problem, outputs), "") << "problem " << i;
    for (const Bytes* bytes : {&outputs.y, &outputs.mean, &outputs.variance}) {
      hash = Hash(hash, *bytes);
    }
    ASSERT_TRUE(Solve(problem, {.at_start = true, .y = Replaces::kX}) == outputs) << i;
  }
  ExpectGolden(kChannelHash, hash);
}

// Calls that outgrow the cache take other stores, which are reached here by telling the kernel so.
TEST(ChannelNorm, StreamingLeavesTheBits) {
  Seeded random(5);
  size_t aligned = 0;
  const auto streaming = [&](const fusenorm_channel_args& args) {
    simd::ChannelCall call{args};
    EXPECT_TRUE(ResolveChannelCall(call));
    call.stream = true;
    aligned += reinterpret_cast<uintptr_t>(args.y.data) % 64 == 0;
    RunResolvedChannelNorm(call, nullptr);
    return FUSENORM_OK;
  };
  for (int i = 0; i < 100; ++i) {
    const ChannelProblem problem = RandomChannelProblem(random);
    ASSERT_TRUE(Solve(problem, {.at_start = i % 4 != 0}, streaming) == Solve(problem)) << i;
  }
  EXPECT_GE(aligned, 75u);  // Only those can stream.

  // Enough pieces to be written in several parts, from the end.
  for (const fusenorm_layout layout : kLayouts) {
    ChannelProblem problem = Shaped(FUSENORM_GROUP_NORM, layout, 1, 16, 11'000, 1);
    problem.x = Noise(random, FUSENORM_F32, problem.size(), 3);
    EXPECT_EQ(Violation(problem, Solve(problem, {.at_start = true}, streaming)), "");
  }
}

TEST(ChannelNorm, LargeMeanKeepsItsSpreadInBothLayouts) {
  Seeded random(1);
  for (const fusenorm_layout layout : kLayouts) {
    ChannelProblem problem = Shaped(FUSENORM_GROUP_NORM, layout, 2, 32, 4096, 2);
    problem.x = Noise(random, FUSENORM_F32, problem.size(), 1e4);
    EXPECT_EQ(Violation(problem, Solve(problem)), "");
  }
}

TEST(ChannelNorm, OneHugeSetUsesEveryThreadWithTheSameBits) {
  Seeded random(2);
  for (const fusenorm_layout layout : kLayouts) {
    for (ChannelProblem problem : {Shaped(FUSENORM_GROUP_NORM, layout, 1, 18, 7001, 1),
                                   Shaped(FUSENORM_BATCH_NORM, layout, 13, 1, 9001)}) {
      problem.x = Noise(random, FUSENORM_F32, problem.size(), 100);
      const ChannelOutputs alone = Solve(problem);
      EXPECT_EQ(Violation(problem, alone), "");
      size_t tasks = 0;
      const ThreadPool pool(Backwards, &tasks, 2);
      const auto run = [&](const fusenorm_channel_args& args) {
        const OddFloatMode mode;
        return fusenorm_run_channels(&args, pool);
      };
      EXPECT_TRUE(Solve(problem, {}, run) == alone);
      EXPECT_GE(tasks, 4u);  // Two loops on each of two threads.
    }
  }
}

TEST(ChannelNorm, ChannelsBitsDoNotDependOnItsNeighbours) {
  Seeded random(3);
  ChannelProblem all = Shaped(FUSENORM_BATCH_NORM, FUSENORM_CHANNELS_LAST, 2, 37, 50);
  all.x = Noise(random, FUSENORM_F32, all.size(), 3);
  ChannelProblem one = Shaped(FUSENORM_BATCH_NORM, FUSENORM_CHANNELS_LAST, 2, 1, 50);
  for (size_t i = 0; i < all.size(); i += 37) {
    one.x.values.push_back(all.x.values[i + 5]);
    all.x.values[i + 4] *= 1e35f;
    all.x.values[i + 6] = NAN;
  }
  const std::vector<float> together = Decode(FUSENORM_F32, Solve(all).y);
  const std::vector<float> apart = Decode(FUSENORM_F32, Solve(one).y);
  for (size_t i = 0; i < apart.size(); ++i) ASSERT_EQ(together[37 * i + 5], apart[i]);
}

TEST(ChannelNorm, ConstantChannelsAndGroupsOfOneGiveBiasExactly) {
  Seeded random(4);
  for (const fusenorm_layout layout : kLayouts) {
    for (const size_t spatial : {1, 70}) {
      ChannelProblem problem = Shaped(FUSENORM_GROUP_NORM, layout, 2, 20, spatial, 20);
      problem.x = Noise(random, FUSENORM_F32, problem.size(), 1234.567, spatial == 1 ? 1 : 0);
      problem.weight = Noise(random, FUSENORM_F32, 20);
      problem.bias = Noise(random, FUSENORM_F32, 20, 0.3, 0);
      EXPECT_THAT(Decode(FUSENORM_F32, Solve(problem).y), Each(0.3f));
    }
  }
}

TEST(ChannelNorm, TinyAndHugeWeightsAmongOrdinaryOnesMeetTheContract) {
  Seeded random(6);
  for (const fusenorm_layout layout : kLayouts) {
    for (const size_t every : {1, 7, 100}) {
      ChannelProblem problem = Shaped(FUSENORM_BATCH_NORM, layout, 2, 40, 90);
      problem.shape.silu = every == 7;
      problem.shape.y.type = every == 1 ? FUSENORM_BF16 : FUSENORM_F32;
      problem.x = Noise(random, problem.shape.y.type, problem.size(), 3);
      problem.weight = Noise(random, FUSENORM_F32, 40);
      for (size_t c = 0; c < 40; c += every) {
        problem.weight.values[c] = c == 0 ? 1e-31f : random.Pick({1e-31f, -2e-38f, 1e-41f, 1e33f});
      }
      const ChannelOutputs outputs = Solve(problem);
      EXPECT_EQ(Violation(problem, outputs), "");
      EXPECT_TRUE(Solve(problem, {.y = Replaces::kX}) == outputs);
    }
  }
}

TEST(ChannelNorm, EmptyBatchIsANoOp) {
  const auto args = fusenorm_channel_args_init(FUSENORM_BATCH_NORM, 0, 8, 9, 1e-5f);
  EXPECT_EQ(fusenorm_run_channels(&args, nullptr), FUSENORM_OK);
}

TEST(ChannelNorm, BadArgumentsAreNamedBeforeAnythingIsWritten) {
  std::vector<float> x(25, 7), y(24, 7);
  auto good = fusenorm_channel_args_init(FUSENORM_GROUP_NORM, 2, 6, 2, 1e-5f);
  good.groups = 3;
  good.x = Input(x.data());
  good.y = Output(y.data());
  const auto expect_refused = [&](auto change, const char* message) {
    fusenorm_channel_args args = good;
    change(args);
    EXPECT_EQ(fusenorm_run_channels(&args, nullptr), FUSENORM_INVALID_ARGUMENT) << message;
    EXPECT_THAT(fusenorm_last_error(), HasSubstr(message));
    EXPECT_THAT(y, Each(7));
  };
  expect_refused([](auto& a) { a.groups = 4; }, "groups is 4, which does not divide channels, 6");
  expect_refused([](auto& a) { a.groups = 0; }, "groups is 0");
  expect_refused([](auto& a) { a.kind = FUSENORM_BATCH_NORM; }, "only GroupNorm");
  expect_refused([](auto& a) { a.kind = static_cast<fusenorm_channel_kind>(9); }, "kind is 9");
  expect_refused([](auto& a) { a.layout = static_cast<fusenorm_layout>(2); }, "layout is 2");
  expect_refused([](auto& a) { a.running_mean = a.x; }, "running_variance is null");
  expect_refused([](auto& a) { a.running_mean = a.running_variance = a.x; }, "only BatchNorm");
  expect_refused([](auto& a) { a.y.type = FUSENORM_I8; }, "y.type is 3");
  expect_refused([](auto& a) { a.x.stride = 8; }, "x.stride");
  expect_refused([](auto& a) { a.spatial = SIZE_MAX / 4; }, "overflows");
  expect_refused([&](auto& a) { a.y.data = &x[1]; }, "y overlaps x");
  const std::span<const float> values(x.data(), 24);
  EXPECT_THAT([&] { ChannelNorm(good, values, values.first(3), {}, y); },
              testing::ThrowsMessage<Error>(HasSubstr("weight has 3 elements; it needs 6")));
}

}  // namespace
}  // namespace fusenorm::test
