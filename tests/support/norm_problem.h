// A norm call as values, and a way to run it from guarded memory in any placement.

#ifndef FUSENORM_TESTS_SUPPORT_NORM_PROBLEM_H_
#define FUSENORM_TESTS_SUPPORT_NORM_PROBLEM_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/guarded_buffer.h"
#include "tests/support/matrix.h"

namespace fusenorm::test {

// Fields are fusenorm_args's. Weight and bias are shared by the groups if they are one group long.
struct Problem {
  fusenorm_kind kind = FUSENORM_LAYER_NORM;
  size_t cols = 0;
  Matrix x = {};
  float eps = 1e-5f;
  Matrix weight = {};
  Matrix bias = {};
  Matrix residual = {};
  Matrix x_bias = {};
  Matrix gate = {};
  fusenorm_type y_type = FUSENORM_F32;
  std::optional<fusenorm_type> sum_type = {};
  size_t groups = 1;
  float x_scale = 1;
  float weight_offset = 0;
  float y_fixed_scale = 0;
  fusenorm_gate_position gate_position = FUSENORM_GATE_AFTER;
  bool round_normalized = false;
  bool unrounded_sum = false;
  bool x_norm = false;
  Matrix x_weight = {};
  Matrix scale = {};
  Matrix shift = {};
  size_t sample_rows = 0;

  size_t rows() const { return x.values.size() / cols; }
  size_t width() const { return cols / groups; }
  // Rows [begin, end) alone, of a problem of one sample.
  Problem Rows(size_t begin, size_t end) const;
  std::string Describe() const;
};

// Dense, with canonical NaNs.
struct Outputs {
  Bytes y, sum, y_scales, mean, inv_std;
  std::string nan_row = {};  // The message, if the status was FUSENORM_NAN_ROW.
  bool operator==(const Outputs&) const = default;
};

enum class Replaces { kNothing, kX, kResidual, kGate };

struct Placement {
  size_t gap = 0;  // Elements between rows.
  bool at_start = false;
  bool statistics = true;  // Whether to ask for mean and inv_std, which takes other code.
  // Ignored where the operand is absent, taken, or of another size.
  Replaces y = Replaces::kNothing;
  Replaces sum = Replaces::kNothing;
  std::function<fusenorm_status(const fusenorm_args&)> run = [](const fusenorm_args& args) {
    return fusenorm_run(&args, nullptr);
  };
};

// Rows in guarded memory, with a known byte in the gaps.
class PlacedRows {
 public:
  PlacedRows(fusenorm_type type, size_t rows, size_t cols, const Placement& placement);
  PlacedRows(const Matrix& matrix, size_t cols, const Placement& placement);

  fusenorm_input input() const { return {buffer_.data(), type_, gap_ == 0 ? 0 : stride()}; }
  fusenorm_output output() const { return {buffer_.data(), type_, gap_ == 0 ? 0 : stride()}; }
  float* floats() const { return reinterpret_cast<float*>(buffer_.data()); }
  // The rows without their gaps. Throws if a gap was written to.
  Bytes Read() const;

 private:
  size_t stride() const { return row_bytes_ + gap_; }

  fusenorm_type type_;
  size_t rows_;
  size_t row_bytes_;
  size_t gap_;
  GuardedBuffer buffer_;
};

// Throws if the call is refused, or writes to a gap or to an input that it does not replace.
Outputs Solve(const Problem& problem, const Placement& placement = {});

// y, for a problem with a float y_type.
std::vector<float> SolveY(const Problem& problem);

// Seeded draws over kind, types, width, options and values; and over strides and aliasing.
Problem RandomProblem(Seeded& random);
// The same, with one or more of the L2 norm, x_norm, scale and shift.
Problem RandomBlockFusion(Seeded& random);
Placement RandomPlacement(Seeded& random);

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_NORM_PROBLEM_H_
