// An attention with seeded operands, its float64 reference, and ways to run it.

#ifndef FUSENORM_TESTS_SUPPORT_ATTENTION_PROBLEM_H_
#define FUSENORM_TESTS_SUPPORT_ATTENTION_PROBLEM_H_

#include <functional>

#include "fusenorm/attention.hpp"
#include "tests/support/guarded_rows.h"

namespace fusenorm::test {

struct AttentionProblem {
  using Runner = std::function<void(const fusenorm_attention_args&)>;

  // `shape` has the sizes and options, with kv_heads set.
  AttentionProblem(Seeded& random, const fusenorm_attention_args& shape, double spread = 1);

  // Dense y, from operands in `random` layouts, with scratch. By default on the calling thread.
  Bytes Solve(Seeded& random, fusenorm_type y_type, const Runner& run = nullptr) const;
  Doubles Expected() const;
  bool Sees(size_t query, size_t key) const;

  fusenorm_attention_args shape;
  Matrix q, k, v;  // Each dense, as [tokens, heads, head_dim].
  Matrix mask;
};

AttentionProblem RandomAttentionProblem(Seeded& random);

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_ATTENTION_PROBLEM_H_
