#include "tests/support/norm_problem.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <sstream>
#include <stdexcept>

namespace fusenorm::test {
namespace {

constexpr uint8_t kFiller = 0xFF;  // A NaN in every float type, so that reading a gap shows too.

size_t Alignment(fusenorm_type type) {
  return type == FUSENORM_Q8_K ? 4 : type == FUSENORM_Q8_0 ? 2 : RowBytes(type, 1);
}

bool HoldsFloats(fusenorm_type type) { return std::count(kFloatTypes, kFloatTypes + 3, type) != 0; }

// Gives each NaN among the blocks' scales the canonical bits.
Bytes CanonicalOutput(fusenorm_type type, Bytes bytes) {
  if (HoldsFloats(type)) return Canonical(type, bytes);
  if (type == FUSENORM_I8) return bytes;
  const fusenorm_type scale_type = type == FUSENORM_Q8_0 ? FUSENORM_F16 : FUSENORM_F32;
  for (size_t i = 0; i < bytes.size(); i += type == FUSENORM_Q8_0 ? 34 : 292) {
    std::ranges::copy(Canonical(scale_type, Bytes(&bytes[i], &bytes[i + Alignment(type)])),
                      &bytes[i]);
  }
  return bytes;
}

// Owns the memory of one call.
class Stage {
 public:
  Stage(const Problem& problem, const Placement& placement)
      : problem_(problem), placement_(placement) {}

  fusenorm_input Input(const Matrix& matrix, size_t cols, Replaces role = Replaces::kNothing) {
    if (!matrix.present()) return {};
    const PlacedRows& rows = placed_.emplace_back(matrix, cols, placement_);
    inputs_.push_back({&rows, role, rows.Read()});
    return rows.input();
  }

  const PlacedRows& Output(fusenorm_type type, Replaces wanted) {
    const auto input = std::ranges::find(inputs_, wanted, &Placed::role);
    if (wanted == Replaces::kNothing || input == inputs_.end() || !HoldsFloats(type) ||
        Alignment(input->rows->input().type) != Alignment(type)) {
      return placed_.emplace_back(type, problem_.rows(), problem_.cols, placement_);
    }
    const PlacedRows& rows = *input->rows;
    inputs_.erase(input);
    return rows;
  }

  const PlacedRows& Floats(size_t count) {
    return placed_.emplace_back(FUSENORM_F32, 1, count, placement_);
  }

  void CheckInputsUnchanged() const {
    for (const Placed& input : inputs_) {
      if (input.rows->Read() != input.before) throw std::runtime_error("an input was written to");
    }
  }

 private:
  struct Placed {
    const PlacedRows* rows;
    Replaces role;
    Bytes before;
  };

  const Problem& problem_;
  const Placement& placement_;
  std::list<PlacedRows> placed_;
  std::list<Placed> inputs_;
};

}  // namespace

Problem Problem::Rows(size_t begin, size_t end) const {
  Problem part = *this;
  for (Matrix* matrix : {&part.x, &part.residual, &part.gate}) {
    if (!matrix->present()) continue;
    const float* values = matrix->values.data();
    matrix->values = std::vector(values + begin * cols, values + end * cols);
  }
  return part;
}

std::string Problem::Describe() const {
  std::ostringstream text;
  text << (kind == FUSENORM_LAYER_NORM ? "LayerNorm "
           : kind == FUSENORM_RMS_NORM ? "RMSNorm "
                                       : "L2 norm ")
       << rows() << "x" << cols << " in " << groups << " groups, eps " << eps << "; types:";
  for (const auto& [name, matrix] : {std::pair{" x ", &x},
                                     {" residual ", &residual},
                                     {" weight ", &weight},
                                     {" bias ", &bias},
                                     {" x_bias ", &x_bias},
                                     {" x_weight ", &x_weight},
                                     {" scale ", &scale},
                                     {" shift ", &shift},
                                     {" gate ", &gate}}) {
    if (matrix->present()) text << name << matrix->type;
  }
  if (sum_type) text << " sum " << *sum_type;
  text << " y " << y_type;
  return text.str();
}

PlacedRows::PlacedRows(fusenorm_type type, size_t rows, size_t cols, const Placement& placement)
    : type_(type),
      rows_(rows),
      row_bytes_(RowBytes(type, cols)),
      gap_(placement.gap * Alignment(type)),
      buffer_(rows * stride() - gap_, placement.at_start) {
  std::memset(buffer_.data(), kFiller, rows * stride() - gap_);
}

PlacedRows::PlacedRows(const Matrix& matrix, size_t cols, const Placement& placement)
    : PlacedRows(matrix.type, matrix.values.size() / cols, cols, placement) {
  const Bytes bytes = Encode(type_, matrix.values);
  for (size_t row = 0; row < rows_; ++row) {
    std::memcpy(buffer_.data() + row * stride(), &bytes[row * row_bytes_], row_bytes_);
  }
}

Bytes PlacedRows::Read() const {
  Bytes bytes;
  for (size_t row = 0; row < rows_; ++row) {
    const uint8_t* end = buffer_.data() + row * stride() + row_bytes_;
    bytes.insert(bytes.end(), end - row_bytes_, end);
    if (row + 1 < rows_ && static_cast<size_t>(std::count(end, end + gap_, kFiller)) != gap_) {
      throw std::runtime_error("the gap between two rows was written to");
    }
  }
  return bytes;
}

Outputs Solve(const Problem& problem, const Placement& placement) {
  const size_t rows = problem.rows();
  const size_t cols = problem.cols;
  Stage stage(problem, placement);
  fusenorm_args args = fusenorm_args_init(problem.kind, rows, cols, problem.eps);
  args.groups = problem.groups;
  args.weight_cols = std::max(problem.weight.values.size(), problem.bias.values.size());
  args.x_scale = problem.x_scale;
  args.weight_offset = problem.weight_offset;
  args.y_fixed_scale = problem.y_fixed_scale;
  args.gate_position = problem.gate_position;
  args.round_normalized = problem.round_normalized;
  args.unrounded_sum = problem.unrounded_sum;
  args.x = stage.Input(problem.x, cols, Replaces::kX);
  args.residual = stage.Input(problem.residual, cols, Replaces::kResidual);
  args.gate = stage.Input(problem.gate, cols, Replaces::kGate);
  args.x_bias = stage.Input(problem.x_bias, cols);
  args.x_norm = problem.x_norm;
  args.x_weight = stage.Input(problem.x_weight, cols);
  args.scale = stage.Input(problem.scale, cols);
  args.shift = stage.Input(problem.shift, cols);
  args.sample_rows = problem.sample_rows;
  args.weight = stage.Input(problem.weight, args.weight_cols);
  args.bias = stage.Input(problem.bias, args.weight_cols);

  const PlacedRows* sum = nullptr;
  if (problem.sum_type) {
    sum = &stage.Output(*problem.sum_type, placement.sum);
    args.sum = sum->output();
    args.sum.type = *problem.sum_type;
  }
  const PlacedRows& y = stage.Output(problem.y_type, placement.y);
  args.y = y.output();
  args.y.type = problem.y_type;
  const PlacedRows& mean = stage.Floats(rows * problem.groups);
  const PlacedRows& inv_std = stage.Floats(rows * problem.groups);
  const PlacedRows& scales = stage.Floats(rows);
  if (placement.statistics) {
    args.mean = mean.floats();
    args.inv_std = inv_std.floats();
  }
  if (problem.y_type == FUSENORM_I8 && problem.y_fixed_scale == 0) args.y_scales = scales.floats();

  const fusenorm_status status = placement.run(args);
  if (status != FUSENORM_OK && status != FUSENORM_NAN_ROW)
    throw std::runtime_error(fusenorm_last_error());
  stage.CheckInputsUnchanged();
  return {.y = CanonicalOutput(problem.y_type, y.Read()),
          .sum = sum != nullptr ? Canonical(*problem.sum_type, sum->Read()) : Bytes(),
          .y_scales = args.y_scales != nullptr ? Canonical(FUSENORM_F32, scales.Read()) : Bytes(),
          .mean = Canonical(FUSENORM_F32, mean.Read()),
          .inv_std = Canonical(FUSENORM_F32, inv_std.Read()),
          .nan_row = status == FUSENORM_NAN_ROW ? fusenorm_last_error() : ""};
}

std::vector<float> SolveY(const Problem& problem) {
  return Decode(problem.y_type, Solve(problem, {.statistics = false}).y);
}

}  // namespace fusenorm::test
