#include "tests/support/norm_reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <stdexcept>

namespace fusenorm::test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

double worst_error_seen = 0;

#if defined(_WIN32)
[[gnu::target("fma")]]  // MinGW's own rounds more than once.
#endif
float TrueFma(float a, float b, float c) {
  return __builtin_fmaf(a, b, c);
}

fusenorm_type SumType(const Problem& p, fusenorm_type otherwise) {
  return p.sum_type.value_or(p.residual.present() ? p.residual.type : otherwise);
}

bool Gated(const Problem& p, fusenorm_gate_position position) {
  return p.gate.present() && p.gate_position == position;
}

// Calls visit(index of the group, its values, their exact normalization).
template <class Visitor>
void ForEachGroup(const Problem& p, Visitor visit) {
  const std::vector<float> sums = ReferenceSum(p);
  const fusenorm_type rounding = p.unrounded_sum ? FUSENORM_F32 : SumType(p, FUSENORM_F32);
  std::vector<double> s(p.width());
  for (size_t group = 0; group < p.rows() * p.groups; ++group) {
    for (size_t i = 0, at = group * s.size(); i < s.size(); ++i, ++at) {
      s[i] = Nearest(rounding, sums[at]);
      if (!Gated(p, FUSENORM_GATE_BEFORE)) continue;
      s[i] *= Silu(p.gate.values[at]);
      if (std::isinf(static_cast<float>(s[i]))) s[i] = kInf;
    }
    visit(group, s, Standardize(p.kind, s, p.eps));
  }
}

// Half the distance from one value of `type` to the next, at most, near z.
double HalfStep(fusenorm_type type, double z) {
  if (type == FUSENORM_F32) return 0;
  return type == FUSENORM_BF16 ? std::max(z * 0x1p-8, 0x1p-134) : std::max(z * 0x1p-11, 0x1p-25);
}

double StatisticsError(const Problem& p, const Outputs& outputs) {
  const std::vector<float> means = Decode(FUSENORM_F32, outputs.mean);
  const std::vector<float> factors = Decode(FUSENORM_F32, outputs.inv_std);
  double worst = 0;
  ForEachGroup(p, [&](size_t group, const std::vector<double>&, const Exact& exact) {
    const double size = std::fabs(exact.mean) + std::sqrt(exact.variance + p.eps);
    worst = std::max({worst, UnitsOff(means[group], exact.mean, size, 0x1p-149),
                      UnitsOff(factors[group], exact.inverse_std, exact.inverse_std, 0x1p-149)});
  });
  return worst;
}

float Largest(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) {
    if (std::isnan(value)) return kNan;
    largest = std::max(largest, std::fabs(value));
  }
  return largest;
}

int Code(float value) {
  return std::isnan(value) ? 0 : static_cast<int>(std::clamp(std::rint(value), -128.0f, 127.0f));
}

void Append(Bytes& bytes, fusenorm_type type, float value) {
  for (const uint8_t byte : Encode(type, {value})) bytes.push_back(byte);
}

void AppendQ8Block(Bytes& bytes, fusenorm_type type, std::span<const float> block) {
  const float largest = Largest(block);
  float factor = 0;
  float scale = largest < 0x1p-120f ? 0 : largest;
  if (scale != 0 && std::isfinite(scale)) {
    const float first = *std::ranges::find(block, largest, [](float v) { return std::fabs(v); });
    factor = type == FUSENORM_Q8_0 ? 127 / largest : -127 / first;
    scale = type == FUSENORM_Q8_0 ? largest / 127 : 1 / factor;
  }
  Append(bytes, type == FUSENORM_Q8_0 ? FUSENORM_F16 : FUSENORM_F32, scale);
  for (const float value : block) bytes.push_back(Code(value * factor));
  for (size_t i = 0; type == FUSENORM_Q8_K && i < block.size(); i += 16) {
    int sum = 0;
    for (const float value : block.subspan(i, 16)) sum += Code(value * factor);
    bytes.push_back(sum & 0xFF);
    bytes.push_back(sum >> 8 & 0xFF);
  }
}

}  // namespace

Exact Standardize(fusenorm_kind kind, const std::vector<double>& values, float eps) {
  const auto n = static_cast<double>(values.size());
  Exact exact{0, 0, 0, values};
  // The second round removes what rounding left of the mean after the first.
  for (int round = 0; kind == FUSENORM_LAYER_NORM && round < 2; ++round) {
    double sum = 0;
    for (const double value : exact.z) sum += value;
    for (double& value : exact.z) value -= sum / n;
    exact.mean += sum / n;
  }
  for (const double value : exact.z)
    exact.variance += value * value / (kind == FUSENORM_L2_NORM ? 1 : n);
  if (!std::isfinite(exact.variance)) exact.mean = exact.variance = kNan;
  exact.inverse_std = exact.variance + eps == 0 ? 0 : 1 / std::sqrt(exact.variance + eps);
  for (double& value : exact.z) value *= exact.inverse_std;
  return exact;
}

double Silu(double x) { return x / (1 + std::exp(-x)); }

double UnitsOff(double got, double want, double scale, double slack) {
  if (std::isnan(got) || std::isnan(want)) return std::isnan(got) == std::isnan(want) ? 0 : kInf;
  if (got == static_cast<float>(want) && std::isinf(got)) return 0;
  const double excess = std::fabs(got - want) - slack;
  return excess <= 0 ? 0 : excess / (kUnit * scale);
}

std::vector<float> ReferenceSum(const Problem& p) {
  std::vector<float> s = p.x.values;
  if (p.x_norm) {
    // It promises the bits of a norm of its own, which is held to the reference first.
    Problem first{.kind = FUSENORM_RMS_NORM,
                  .cols = p.cols,
                  .x = p.x,
                  .eps = p.eps,
                  .weight = p.x_weight,
                  .weight_offset = p.weight_offset};
    s = SolveY(first);
    if (!(WorstError(first, s) <= kAllowedUnits)) throw std::runtime_error("the first norm is off");
    for (float& value : s) value = Nearest(p.x.type, value);
  }
  for (size_t i = 0; i < s.size(); ++i) {
    if (p.x_bias.present()) s[i] += p.x_bias.values[i % p.cols];
    s[i] = p.residual.present() ? TrueFma(p.x_scale, s[i], p.residual.values[i]) : p.x_scale * s[i];
  }
  return s;
}

double WorstError(const Problem& p, const std::vector<float>& y) {
  double worst = 0;
  const std::vector<float> ungated =
      Gated(p, FUSENORM_GATE_BEFORE) ? ReferenceSum(p) : std::vector<float>();
  ForEachGroup(p, [&](size_t group, const std::vector<double>& s, const Exact& exact) {
    const double root_mean_square = std::sqrt(exact.variance + exact.mean * exact.mean);
    // What underflow can take from a value that is gated before the norm.
    double lost = 0x1p-148;
    for (size_t at = group * s.size(); !ungated.empty() && at < (group + 1) * s.size(); ++at) {
      if (p.gate.values[at] < -87) lost = std::max(lost, 0x1p-118 * std::fabs(ungated[at]));
    }
    for (size_t i = 0, at = group * s.size(); i < s.size(); ++i, ++at) {
      const auto parameter = [&](const Matrix& matrix, float absent) {
        return matrix.present() ? matrix.values[at % matrix.values.size()] : absent;
      };
      const auto of_sample = [&](const Matrix& matrix) {
        const size_t sample = p.sample_rows == 0 ? 0 : group / p.sample_rows;
        return matrix.present() ? double{matrix.values[sample * p.cols + i]} : 0;
      };
      const double gain = 1 + of_sample(p.scale), shift = of_sample(p.shift);
      const double weight = (parameter(p.weight, 1) + p.weight_offset) * gain;
      const double bias = parameter(p.bias, 0) * gain;
      const double w = std::fabs(weight);
      const double z = std::fabs(exact.z[i]);
      const double reach = p.kind == FUSENORM_LAYER_NORM ? 1 + z : z;
      double want = weight * exact.z[i] + bias + shift;
      double scale = w * reach + std::fabs(bias) + std::fabs(shift);
      if (p.scale.present() || p.shift.present()) scale *= kAllowedUnitsOfAdaLn / kAllowedUnits;
      double slack = 0x1p-126 * (1 + w);
      if (p.round_normalized) slack += w * HalfStep(SumType(p, p.x.type), z) * (1 + 0x1p-12);
      if (Gated(p, FUSENORM_GATE_BEFORE)) {
        const double moved = 8 * kUnit * (std::fabs(s[i]) + root_mean_square * reach);
        slack += w * exact.inverse_std * (moved + lost * (2 + z));
      }
      if (Gated(p, FUSENORM_GATE_AFTER)) {
        const double gate = Silu(p.gate.values[at]);
        slack = (slack + 8 * kUnit * std::fabs(want)) * std::fabs(gate) +
                0x1p-118 * (1 + std::fabs(want));
        want *= gate;
        scale *= std::fabs(gate);
      }
      worst = std::max(worst, UnitsOff(y[at], want, scale, slack));
    }
  });
  return worst;
}

Outputs Stored(const Problem& p, const std::vector<float>& y) {
  Outputs stored;
  const std::span<const float> all = y;
  if (p.y_type == FUSENORM_Q8_0 || p.y_type == FUSENORM_Q8_K) {
    const size_t block = p.y_type == FUSENORM_Q8_0 ? 32 : 256;
    for (size_t i = 0; i < y.size(); i += block) {
      AppendQ8Block(stored.y, p.y_type, all.subspan(i, block));
    }
  } else if (p.y_type == FUSENORM_I8) {
    for (size_t i = 0; i < y.size(); i += p.cols) {
      const std::span<const float> row = all.subspan(i, p.cols);
      const float scale = p.y_fixed_scale != 0 ? p.y_fixed_scale : Largest(row) / 127;
      if (p.y_fixed_scale == 0) Append(stored.y_scales, FUSENORM_F32, scale);
      for (const float value : row) stored.y.push_back(scale == 0 ? 0 : Code(value / scale));
    }
  } else {
    stored.y = Encode(p.y_type, y);
  }
  return stored;
}

std::string Violation(const Problem& problem, const Outputs& outputs) {
  const auto say = [&](const std::string& what) { return what + ": " + problem.Describe(); };
  Problem in_float = problem;
  in_float.y_type = FUSENORM_F32;
  in_float.y_fixed_scale = 0;
  const std::vector<float> y =
      problem.y_type == FUSENORM_F32 ? Decode(FUSENORM_F32, outputs.y) : SolveY(in_float);

  const double error = WorstError(problem, y);
  if (!(error <= kAllowedUnits)) return say("y is off by " + std::to_string(error) + " units");
  if (!problem.gate.present() && !problem.round_normalized) {
    worst_error_seen = std::max(worst_error_seen, error);
  }
  const Outputs stored = Stored(problem, y);
  if (outputs.y != stored.y) return say("y is not the float32 result, rounded once");
  const size_t nan = std::ranges::find_if(y, [](float v) { return std::isnan(v); }) - y.begin();
  const bool hidden = problem.y_fixed_scale != 0 && nan != y.size();
  if (hidden ? !outputs.nan_row.starts_with("row " + std::to_string(nan / problem.cols) + " ")
             : !outputs.nan_row.empty()) {
    return say("the status does not name the first row with a hidden NaN");
  }
  if (outputs.y_scales != stored.y_scales) return say("y_scales is not max|y| / 127");
  if (problem.sum_type && outputs.sum != Encode(*problem.sum_type, ReferenceSum(problem))) {
    return say("sum is not s, rounded once");
  }
  if (!Gated(problem, FUSENORM_GATE_BEFORE) &&
      !(StatisticsError(problem, outputs) <= kAllowedUnits)) {
    return say("mean or inv_std is off");
  }
  return "";
}

double WorstErrorSeen() { return worst_error_seen; }

}  // namespace fusenorm::test
