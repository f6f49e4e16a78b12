// fusenorm norm: one call of the kernels over .npy files.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "fusenorm/fusenorm.hpp"
#include "runtime/hosts/cli/commands.h"
#include "runtime/hosts/cli/files.h"
#include "runtime/hosts/cli/message.h"
#include "runtime/hosts/cli/npy.h"

namespace fusenorm::cli {
namespace {

std::span<const size_t> WithoutLeadingOnes(std::span<const size_t> shape) {
  while (!shape.empty() && shape[0] == 1) shape = shape.subspan(1);
  return shape;
}

// Empty if there is no path.
template <class T>
std::vector<T> ReadOperand(const char* option, const std::optional<std::string>& path,
                           std::span<const size_t> shape) {
  if (!path) return {};
  Array<T> array = ReadNpy<T>(*path);
  const auto found = WithoutLeadingOnes(array.shape), needed = WithoutLeadingOnes(shape);
  if (!std::equal(found.begin(), found.end(), needed.begin(), needed.end())) {
    Throw(FUSENORM_INVALID_ARGUMENT, option, ' ', *path, " has shape ", ShapeText(array.shape),
          "; the input needs ", ShapeText(shape));
  }
  return std::move(array.values);
}

template <class T>
struct Inputs {
  Array<T> x;
  std::vector<T> residual;  // Empty if there is none.
};

template <class T>
Inputs<T> ReadInputs(const NormOptions& options) {
  Array<T> x = ReadNpy<T>(options.input);
  if (x.shape.empty()) {
    Throw(FUSENORM_INVALID_ARGUMENT, options.input,
          " is a scalar, of shape []; it needs an axis to normalize");
  }
  std::vector<T> residual = ReadOperand<T>("--residual", options.residual, x.shape);
  return {std::move(x), std::move(residual)};
}

// Rounding a row to float32 would lose a spread that is small beside its mean, and values outside
// float32's range. So this first moves and scales the row, in ways that its norm does not show.
void NarrowRow(std::span<long double> row, bool centre, float eps, float* out) {
  if (centre) {
    const long double first = row[0];
    long double mean = 0;
    for (long double& value : row) mean += (value -= first) / row.size();
    for (long double& value : row) value -= mean;
  }
  long double peak = 0;
  for (const long double value : row) peak = std::max(peak, std::abs(value));
  // Beside the square of 2^100, any float32 eps is as good as 0.
  constexpr int kLargeExponent = 100;
  const int exponent = peak > 0 && std::isfinite(peak) ? std::ilogb(peak) : 0;
  const int shift = eps == 0 ? -exponent : std::min(0, kLargeExponent - exponent);
  for (const long double value : row) {
    *out++ = static_cast<float>(shift == 0 ? value : std::scalbn(value, shift));
  }
}

// Float32 rows that have the norm of x + residual.
template <class T>
Inputs<float> Narrow(const Inputs<T>& wide, bool centre, float eps) {
  Array<float> x{wide.x.shape, std::vector<float>(wide.x.values.size())};
  std::vector<long double> row(x.values.empty() ? 0 : x.shape.back());
  for (size_t first = 0; first < x.values.size(); first += row.size()) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = wide.x.values[first + i];
      if (!wide.residual.empty()) row[i] += wide.residual[first + i];
    }
    NarrowRow(row, centre, eps, &x.values[first]);
  }
  return {std::move(x), {}};
}

// Reads in the narrowest type that loses nothing.
Inputs<float> ReadForKernels(const NormOptions& options, bool centre, float eps) {
  int bits = NpyPrecision(options.input);
  if (options.residual) bits = std::max(bits, NpyPrecision(*options.residual));
  if (bits <= std::numeric_limits<float>::digits) return ReadInputs<float>(options);
  return bits <= std::numeric_limits<double>::digits
             ? Narrow(ReadInputs<double>(options), centre, eps)
             : Narrow(ReadInputs<long double>(options), centre, eps);
}

}  // namespace

void Normalize(const NormOptions& options, fusenorm_pool* pool) {
  OutputFile file(options.output);
  const bool rms = options.kind == "rms";
  const float eps = options.eps.value_or(rms ? 1e-6f : 1e-5f);
  auto [x, residual] = ReadForKernels(options, /*centre=*/!rms, eps);
  const size_t cols = x.shape.back();
  const std::vector<float> weight = ReadOperand<float>("--weight", options.weight, {&cols, 1});
  const std::vector<float> bias = ReadOperand<float>("--bias", options.bias, {&cols, 1});

  fusenorm_args args = fusenorm_args_init(rms ? FUSENORM_RMS_NORM : FUSENORM_LAYER_NORM,
                                          cols == 0 ? 0 : x.values.size() / cols, cols, eps);
  args.x = Input(x.values.data());
  args.y = Output(x.values.data());
  if (!weight.empty()) args.weight = Input(weight.data());
  if (!bias.empty()) args.bias = Input(bias.data());
  if (!residual.empty()) args.residual = Input(residual.data());
  Run(args, pool);
  AppendNpyHeader(file, x.shape);
  AppendNpyValues(file, x.values);
  file.Commit();
}

}  // namespace fusenorm::cli
