// A transformer block in float64, written from its equations. Matrices are dense and row-major.

#ifndef FUSENORM_TESTS_RUNTIME_EXECUTOR_MODELS_TRANSFORMER_REFERENCE_H_
#define FUSENORM_TESTS_RUNTIME_EXECUTOR_MODELS_TRANSFORMER_REFERENCE_H_

#include <cstddef>
#include <random>
#include <vector>

#include "fusenorm/model.hpp"
#include "runtime/executor/nodes/attention.h"
#include "runtime/executor/nodes/product.h"
#include "tests/support/executor_support.h"
#include "tests/support/product_problem.h"

namespace fusenorm::exact {

using test::Activate;
using test::Doubles;

// A weight and a bias, either of which may be empty.
struct Layer {
  Stored weight;
  Stored bias;
  fusenorm_parameters parameters() const { return {weight.input(), bias.input()}; }
};

Layer RandomLinear(std::mt19937& random, size_t outputs, size_t inputs, fusenorm_type type,
                   bool bias);

Doubles Linear(const Doubles& x, size_t inputs, const Layer& layer);
Doubles Attend(const Doubles& q, const Doubles& k, const Doubles& v, const AttentionShape& shape);

// Blocks with seeded weights, to run both here and through the library.
class Stack {
 public:
  Stack(const fusenorm_block_config& config, size_t count, fusenorm_type type, bool gated);

  Doubles Forward(Doubles hidden) const;
  // These point into the stack.
  std::vector<fusenorm_block_weights> Weights() const;
  Model Build(const fusenorm_model_options& options = fusenorm_model_options_init()) const;

 private:
  struct Block {
    Layer attention_norm, query, key, value, output, mlp_norm, gate, up, down;
  };

  Doubles Norm(Doubles x, const Layer& layer) const;
  Doubles Rotate(Doubles x, size_t heads) const;
  Doubles SelfAttention(const Doubles& x, const Block& block) const;
  Doubles FeedForward(const Doubles& x, const Block& block) const;

  fusenorm_block_config config_;
  std::vector<Block> blocks_;
  Layer final_norm_;  // Of a pre-norm stack.
};

// Widths that are multiples of no vector, with every field that the reference reads filled in.
fusenorm_block_config SmallConfig(bool causal);

}  // namespace fusenorm::exact

#endif  // FUSENORM_TESTS_RUNTIME_EXECUTOR_MODELS_TRANSFORMER_REFERENCE_H_
