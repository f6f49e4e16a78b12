// Attention's node and its KV cache against float64, and its bits however a sequence is cut.

#include <algorithm>
#include <cmath>

#include "tests/runtime/executor/models/transformer_reference.h"

namespace fusenorm {
namespace {

struct Sequence {
  Sequence(const AttentionShape& shape, size_t tokens) : shape(shape), tokens(tokens) {
    std::mt19937 random(tokens);
    q = Uniform(random, tokens * shape.heads * shape.head_dim, 2);
    k = Uniform(random, tokens * shape.kv_heads * shape.head_dim, 2);
    v = Uniform(random, k.size());
  }

  exact::Doubles Expected() const {
    return exact::Attend({q.begin(), q.end()}, {k.begin(), k.end()}, {v.begin(), v.end()}, shape);
  }

  // In steps of `step` tokens. The memory starts as NaN, as a used session's may.
  std::vector<float> Run(size_t step, Pool* pool = nullptr) {
    const AttentionOp op(shape);
    std::vector<std::byte> scratch(op.ScratchBytes(tokens), std::byte{0xFF});
    std::vector<std::byte> cache(op.CacheBytes(tokens), std::byte{0xFF});
    std::vector<float> y(q.size(), NAN);
    for (size_t first = 0; first < tokens; first += step) {
      const auto rows = [&](std::vector<float>& all) {
        const size_t cols = all.size() / tokens;
        return Tensor{&all[first * cols], FUSENORM_F32, cols, cols * sizeof(float)};
      };
      const size_t count = std::min(step, tokens - first);
      const Tensor inputs[] = {rows(q), rows(k), rows(v)};
      const Tensor outputs[] = {rows(y)};
      op.Run(
          {inputs, outputs, count, {&count, 1}, first, tokens, scratch.data(), cache.data(), pool});
    }
    return y;
  }

  AttentionShape shape;
  size_t tokens;
  std::vector<float> q, k, v;
};

TEST(AttentionNode, MatchesFloat64AtAnyShape) {
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 60; ++trial) {
    AttentionShape shape;
    shape.kv_heads = 1 + random() % 2;
    shape.heads = shape.kv_heads * (1 + trial % 7);
    shape.head_dim = 1 + random() % 70;
    shape.causal = trial % 3 != 0;
    shape.window = trial % 3 == 2 ? 1 + random() % 9 : 0;
    shape.scale = 0.3f;
    shape.soft_cap = random() % 2 == 0 ? 2.5f : 0;
    Sequence sequence(shape, 1 + random() % 20);
    ASSERT_TRUE(Close(sequence.Run(sequence.tokens), sequence.Expected(), 5e-6)) << trial;
  }
}

TEST(AttentionNode, MatchesFloat64OverSeveralKeyBlocks) {
  const AttentionShape shapes[] = {
      {1, 1, 5, false}, {2, 1, 3, true}, {1, 1, 4, true, 130}, {1, 1, 4, true, 3, 1, 2}};
  for (const AttentionShape& shape : shapes) {
    Sequence sequence(shape, 270);
    EXPECT_TRUE(Close(sequence.Run(270), sequence.Expected(), 5e-6)) << shape.window;
  }
}

TEST(AttentionNode, BitsDependOnNeitherTheStepsNorTheShards) {
  EagerPool pool(5);
  for (const size_t window : {0, 1, 21, 129}) {
    Sequence sequence({2, 1, 5, true, window}, 270);
    const std::vector<float> whole = sequence.Run(270);
    for (const size_t step : {1, 7, 128}) {
      EXPECT_TRUE(SameBits(sequence.Run(step, &pool), whole)) << window << ", " << step;
    }
  }
}

}  // namespace
}  // namespace fusenorm
