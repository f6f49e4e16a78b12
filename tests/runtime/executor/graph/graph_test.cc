// The graph's types, the fusion pass and the memory planner.

#include "runtime/executor/graph/fusion.h"
#include "runtime/executor/graph/memory_plan.h"
#include "runtime/executor/models/blocks.h"
#include "tests/support/executor_support.h"

namespace fusenorm {
namespace {

class GraphTest : public testing::Test {
 protected:
  Value NormOf(Value value) {
    return Norm(g, value, NormWeights(FUSENORM_RMS_NORM, 0, value.cols));
  }

  // The nodes after fusion, without the line of the input.
  std::string Fused(Value output) {
    g.output = output;
    Fuse(g);
    return g.Text().substr(g.Text().find('\n') + 1);
  }

  Graph g;
  const Value x = g.Input(Feed::kHidden, ValueType::Floats(8));
};

TEST_F(GraphTest, AnOpRefusesInputsOfAnotherType) {
  EXPECT_THROW(Add(g, x, x.Slice(0, 4)), Failure);
  EXPECT_THROW(NormOf(g.Input(Feed::kIds)), Failure);
  EXPECT_TRUE(g.nodes.empty());
}

TEST_F(GraphTest, FusionDropsASumThatOnlyTheNormReads) {
  EXPECT_EQ(Fused(NormOf(Add(g, x, x))), "%2 = add_norm(%0, %0) cols=8 rms\n");
}

TEST_F(GraphTest, FusionKeepsASumThatIsReadBeforeTheNorm) {
  const Value sum = Add(g, x, x);
  const Value early = Add(g, sum, x);
  EXPECT_EQ(Fused(Add(g, early, NormOf(sum))),
            "%3, %1 = add_norm(%0, %0) cols=8 rms\n"
            "%2 = add(%1, %0) cols=8\n"
            "%4 = add(%2, %3) cols=8\n");
}

TEST_F(GraphTest, FusionKeepsASumThatIsTheOutput) {
  const Value sum = Add(g, x, x);
  NormOf(sum);
  EXPECT_EQ(Fused(sum), "%2, %1 = add_norm(%0, %0) cols=8 rms\n");
}

TEST_F(GraphTest, FusionTakesOneNormOfASum) {
  const Value sum = Add(g, x, x);
  NormOf(sum);
  EXPECT_EQ(Fused(NormOf(sum)),
            "%2, %1 = add_norm(%0, %0) cols=8 rms\n"
            "%3 = norm(%1) cols=8 rms\n");
}

TEST_F(GraphTest, FusionLeavesTheNormOfPartOfASum) {
  EXPECT_EQ(Fused(NormOf(Add(g, x, x).Slice(0, 4))),
            "%1 = add(%0, %0) cols=8\n"
            "%2 = norm(%1[0:4]) cols=4 rms\n");
}

TEST(MemoryPlan, LifetimesThatMeetShareNoByte) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Lifetime> lifetimes(random() % 30);
    for (Lifetime& lifetime : lifetimes) {
      const size_t first = random() % 20;
      lifetime = {1 + random() % 500, first, first + random() % 6};
    }
    const MemoryPlan plan = PlanMemory(lifetimes);
    for (size_t a = 0; a < lifetimes.size(); ++a) {
      const size_t end = plan.offsets[a] + lifetimes[a].bytes;
      ASSERT_LE(end, plan.bytes);
      ASSERT_EQ(plan.offsets[a] % 64, 0u);
      for (size_t b = 0; b < a; ++b) {
        if (lifetimes[a].last < lifetimes[b].first || lifetimes[b].last < lifetimes[a].first)
          continue;
        ASSERT_TRUE(end <= plan.offsets[b] ||
                    plan.offsets[b] + lifetimes[b].bytes <= plan.offsets[a]);
      }
    }
  }
}

TEST(MemoryPlan, AChainOfAnyLengthNeedsTwoBuffers) {
  std::vector<Lifetime> chain(1000);
  for (size_t i = 0; i < chain.size(); ++i) chain[i] = {1024, i, i + 1};
  EXPECT_EQ(PlanMemory(chain).bytes, 2048u);
}

}  // namespace
}  // namespace fusenorm
