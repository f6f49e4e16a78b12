// A product with seeded operands, its float64 reference, and ways to run it.

#ifndef FUSENORM_TESTS_SUPPORT_PRODUCT_PROBLEM_H_
#define FUSENORM_TESTS_SUPPORT_PRODUCT_PROBLEM_H_

#include <functional>
#include <optional>

#include "fusenorm/product.hpp"
#include "tests/support/guarded_rows.h"

namespace fusenorm::test {

double Activate(double x, fusenorm_function activation, double cap = 0);

// Memory for fusenorm_pack that ends at a guard page. Its memory starts as NaNs.
class GuardedMatrix {
 public:
  GuardedMatrix(fusenorm_type type, size_t outputs, size_t inputs);
  const fusenorm_matrix* get() const { return &matrix_; }

 private:
  fusenorm_matrix matrix_;
  std::unique_ptr<GuardedBuffer> memory_;
};

struct ProductShape {
  size_t rows = 1;
  size_t outputs = 1;
  size_t inputs = 1;
  fusenorm_type weight_type = FUSENORM_F32;
  fusenorm_type x_type = FUSENORM_F32;
  fusenorm_type bias_type = FUSENORM_F32;
  bool biased = false;
  bool gated = false;
  fusenorm_function activation = FUSENORM_APPLY_NOTHING;
};

ProductShape RandomProductShape(Seeded& random);

// On the pool, with a workspace that ends at a guard page and starts anywhere.
void RunWithWorkspace(fusenorm_product_args args, fusenorm_pool* pool = nullptr,
                      size_t threads = 1);
// A float32 y, unless `y_type` says otherwise, on the calling thread.
Bytes Multiply(const fusenorm_matrix* weights, size_t rows, fusenorm_input x,
               fusenorm_type y_type = FUSENORM_F32);

class ProductProblem {
 public:
  using Runner = std::function<void(const fusenorm_product_args&)>;

  ProductProblem(Seeded& random, const ProductShape& shape);

  // Dense y. By default it runs on the calling thread.
  Bytes Solve(Seeded& random, fusenorm_type y_type, const Runner& run = nullptr) const;
  // Whether a float32 y is within the bound of docs/numerics.md.
  testing::AssertionResult Check(const Bytes& y) const;

 private:
  struct Layer {
    Layer(Seeded& random, const ProductShape& shape);

    std::optional<GuardedRows> rows;
    fusenorm_matrix matrix;
    std::optional<GuardedRows> bias;
    Doubles weights;
    Doubles shifts;
  };
  struct Sum {
    double value;
    double error;
  };

  Sum SumOf(const Layer& layer, size_t row, size_t output) const;

  ProductShape shape_;
  Layer layer_;
  std::optional<Layer> gate_;
  std::optional<GuardedRows> x_;
  Doubles x_values_;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_PRODUCT_PROBLEM_H_
