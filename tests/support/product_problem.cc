#include "tests/support/product_problem.h"

#include <cmath>
#include <cstring>
#include <numbers>

namespace fusenorm::test {
namespace {

constexpr float kCap = 2.5f;

}  // namespace

double Activate(double x, fusenorm_function activation, double cap) {
  switch (activation) {
    case FUSENORM_APPLY_GELU:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case FUSENORM_APPLY_GELU_TANH:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case FUSENORM_APPLY_QUICK_GELU:
      return x / (1 + std::exp(-1.702 * x));
    case FUSENORM_APPLY_SILU:
      return x / (1 + std::exp(-x));
    case FUSENORM_APPLY_RELU:
      return std::max(x, 0.0);
    case FUSENORM_APPLY_SOFT_CAP:
      return cap * std::tanh(x / cap);
    case FUSENORM_APPLY_CLAMPED_SWIGLU:  // Which is of two values.
    case FUSENORM_APPLY_NOTHING:
      break;
  }
  return x;
}

GuardedMatrix::GuardedMatrix(fusenorm_type type, size_t outputs, size_t inputs)
    : matrix_(fusenorm_matrix_init(type, outputs, inputs)) {
  Check(fusenorm_matrix_bytes(&matrix_, &matrix_.bytes));
  memory_ = std::make_unique<GuardedBuffer>(matrix_.bytes, /*at_start=*/false);
  matrix_.data = std::memset(memory_->data(), GuardedRows::kUnwritten, matrix_.bytes);
}

ProductShape RandomProductShape(Seeded& random) {
  ProductShape shape;
  shape.weight_type =
      random.OneIn(4) ? random.FloatType() : Formats()[random.Below(Formats().size())];
  shape.x_type = random.OneIn(3) ? FUSENORM_Q8_0 : random.FloatType();
  if (ValuesTogether(shape.weight_type) != 32 && random.OneIn(4)) shape.x_type = FUSENORM_Q8_K;
  shape.rows = 1 + random.Below(random.Pick<size_t>({2, 9, 30}));
  shape.outputs = random.OneIn(2) ? 32 * (1 + random.Below(3)) : 1 + random.Below(70);
  const size_t unit = std::max(ValuesTogether(shape.weight_type), ValuesTogether(shape.x_type));
  shape.inputs = unit * (1 + random.Below(unit == 256 ? 5 : 600 / unit));
  shape.bias_type = random.FloatType();
  shape.biased = random.OneIn(2);
  shape.gated = random.OneIn(3);
  if (random.OneIn(2))
    shape.activation = static_cast<fusenorm_function>(FUSENORM_APPLY_GELU + random.Below(6));
  return shape;
}

void RunWithWorkspace(fusenorm_product_args args, fusenorm_pool* pool, size_t threads) {
  args.workspace_bytes = WorkspaceBytes(args, threads) + 3;
  const GuardedBuffer memory(args.workspace_bytes, /*at_start=*/false);
  args.workspace = std::memset(memory.data(), GuardedRows::kUnwritten, args.workspace_bytes);
  Run(args, pool);
}

Bytes Multiply(const fusenorm_matrix* weights, size_t rows, fusenorm_input x,
               fusenorm_type y_type) {
  Bytes y(rows * BytesOf(y_type, weights->outputs));
  fusenorm_product_args args = fusenorm_product_args_init(weights, rows);
  args.x = x;
  args.y = Output(y.data(), y_type);
  Run(args);
  return y;
}

ProductProblem::Layer::Layer(Seeded& random, const ProductShape& shape) : shifts(shape.outputs) {
  const Bytes dense = RandomValues(random, shape.weight_type, shape.outputs * shape.inputs,
                                   1 / std::sqrt(static_cast<double>(shape.inputs)));
  weights = ValuesOf(shape.weight_type, dense);
  rows.emplace(random, shape.weight_type, shape.outputs, dense);
  matrix = fusenorm_matrix_of(rows->input(), shape.outputs, shape.inputs);
  if (!shape.biased) return;
  const Bytes values = RandomValues(random, shape.bias_type, shape.outputs);
  bias.emplace(random, shape.bias_type, 1, values);
  shifts = ValuesOf(shape.bias_type, values);
}

ProductProblem::ProductProblem(Seeded& random, const ProductShape& shape)
    : shape_(shape), layer_(random, shape) {
  if (shape.gated) gate_.emplace(random, shape);
  const size_t count = shape.rows * shape.inputs;
  const size_t together = ValuesTogether(shape.weight_type);
  const Bytes x = together > 1 && ValuesTogether(shape.x_type) == 1
                      ? ValuesOnQ8Steps(random, shape.x_type, count, together)
                      : RandomValues(random, shape.x_type, count);
  x_.emplace(random, shape.x_type, shape.rows, x);
  x_values_ = ValuesOf(shape.x_type, x);
}

Bytes ProductProblem::Solve(Seeded& random, fusenorm_type y_type, const Runner& run) const {
  const GuardedRows y(random, y_type, shape_.rows, shape_.outputs);
  fusenorm_product_args args = fusenorm_product_args_init(&layer_.matrix, shape_.rows);
  if (x_) args.x = x_->input();
  args.y = y.output();
  if (layer_.bias) args.bias = layer_.bias->input();
  if (gate_) args.gate = &gate_->matrix;
  if (gate_ && gate_->bias) args.gate_bias = gate_->bias->input();
  args.activation = shape_.activation;
  args.soft_cap = shape_.activation == FUSENORM_APPLY_SOFT_CAP ? kCap : 0;
  run ? run(args) : Run(args);
  return y.Dense();
}

ProductProblem::Sum ProductProblem::SumOf(const Layer& layer, size_t row, size_t output) const {
  double sum = layer.shifts[output];
  double magnitudes = std::abs(sum);
  for (size_t i = 0; i < shape_.inputs; ++i) {
    const double term =
        x_values_[row * shape_.inputs + i] * layer.weights[output * shape_.inputs + i];
    sum += term;
    magnitudes += std::abs(term);
  }
  return {sum, 4e-7 * magnitudes};
}

testing::AssertionResult ProductProblem::Check(const Bytes& y) const {
  const Doubles values = ValuesOf(FUSENORM_F32, y);
  for (size_t i = 0; i < shape_.rows * shape_.outputs; ++i) {
    const size_t row = i / shape_.outputs, output = i % shape_.outputs;
    const Sum inner = SumOf(gate_ ? *gate_ : layer_, row, output);
    const Sum factor = gate_ ? SumOf(layer_, row, output) : Sum{1, 0};
    const double activated = Activate(inner.value, shape_.activation, kCap);
    // No activation is steeper than 1.2.
    const double error = 1.2 * inner.error + 4e-7 * std::max(1.0, std::abs(activated));
    const double expected = activated * factor.value;
    if (std::abs(values.at(i) - expected) <=
        error * std::abs(factor.value) + factor.error * std::abs(activated))
      continue;
    return testing::AssertionFailure()
           << "y[" << row << ", " << output << "] is " << values[i] << ", not " << expected;
  }
  return testing::AssertionSuccess();
}

}  // namespace fusenorm::test
