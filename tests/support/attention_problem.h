// An attention with seeded operands, its float64 reference, and ways to run it.

#ifndef FUSENORM_TESTS_SUPPORT_ATTENTION_PROBLEM_H_
#define FUSENORM_TESTS_SUPPORT_ATTENTION_PROBLEM_H_

#include <functional>

#include "fusenorm/attention.hpp"
#include "tests/support/guarded_rows.h"

namespace fusenorm::test {

struct AttentionProblem {
  static constexpr size_t kThreads = 5;
  using Runner = std::function<void(const fusenorm_attention_args&)>;

  // `shape` has the sizes and options, with kv_heads set.
  AttentionProblem(Seeded& random, const fusenorm_attention_args& shape, double spread = 1);

  // Dense y, from operands in `random` layouts, with scratch and a workspace for kThreads. By
  // default on the calling thread.
  Bytes Solve(Seeded& random, fusenorm_type y_type, const Runner& run = nullptr) const;
  // `sizes` gets the weighted mean of the values' largest magnitudes, for each query and head.
  Doubles Expected(Doubles* sizes = nullptr) const;
  bool Sees(size_t query, size_t key) const;
  size_t value_dim() const { return shape.value_dim != 0 ? shape.value_dim : shape.head_dim; }
  // Draws k or v anew, in that format.
  void Quantize(Seeded& random, Matrix& k_or_v, fusenorm_type format);

  fusenorm_attention_args shape;
  Matrix q, k, v;  // Each dense, as [tokens, heads, head_dim].
  Matrix mask, sinks, slopes;
  Bytes k_blocks, v_blocks;  // If they are quantized.
};

AttentionProblem RandomAttentionProblem(Seeded& random);
// With what today's models have: quantized caches, sinks, slopes and other widths of v.
AttentionProblem RandomModernProblem(Seeded& random, bool narrow);

fusenorm_attention_args Shape(size_t queries, size_t keys, size_t heads, size_t kv_heads,
                              size_t head_dim, bool causal = false);
AttentionProblem::Runner InShards(size_t count);
testing::AssertionResult Near(const Bytes& y, const Doubles& expected, double tolerance);

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_ATTENTION_PROBLEM_H_
