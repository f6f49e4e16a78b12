// fusenorm norm: one call of the kernels over .npy files.

#include <algorithm>
#include <span>
#include <vector>

#include "fusenorm/fusenorm.hpp"
#include "runtime/hosts/cli/commands.h"
#include "runtime/hosts/cli/message.h"
#include "runtime/hosts/cli/npy.h"

namespace fusenorm::cli {
namespace {

std::span<const size_t> WithoutLeadingOnes(std::span<const size_t> shape) {
  while (!shape.empty() && shape[0] == 1) shape = shape.subspan(1);
  return shape;
}

// Empty if there is no path.
std::vector<float> ReadOperand(const char* option, const std::optional<std::string>& path,
                               std::span<const size_t> shape) {
  if (!path) return {};
  Array<float> array = ReadNpy<float>(*path);
  const auto found = WithoutLeadingOnes(array.shape), needed = WithoutLeadingOnes(shape);
  if (!std::equal(found.begin(), found.end(), needed.begin(), needed.end())) {
    Throw(FUSENORM_INVALID_ARGUMENT, option, ' ', *path, " has shape ", ShapeText(array.shape),
          "; the input needs ", ShapeText(shape));
  }
  return std::move(array.values);
}

}  // namespace

void Normalize(const NormOptions& options, fusenorm_pool* pool) {
  Array<float> x = ReadNpy<float>(options.input);
  if (x.shape.empty()) {
    Throw(FUSENORM_INVALID_ARGUMENT, options.input,
          " is a scalar, of shape []; it needs an axis to normalize");
  }
  const size_t cols = x.shape.back();
  const std::vector<float> weight = ReadOperand("--weight", options.weight, {&cols, 1});
  const std::vector<float> bias = ReadOperand("--bias", options.bias, {&cols, 1});
  const std::vector<float> residual = ReadOperand("--residual", options.residual, x.shape);

  const bool rms = options.kind == "rms";
  fusenorm_args args = fusenorm_args_init(rms ? FUSENORM_RMS_NORM : FUSENORM_LAYER_NORM,
                                          cols == 0 ? 0 : x.values.size() / cols, cols,
                                          options.eps.value_or(rms ? 1e-6f : 1e-5f));
  args.x = Input(x.values.data());
  args.y = Output(x.values.data());
  if (!weight.empty()) args.weight = Input(weight.data());
  if (!bias.empty()) args.bias = Input(bias.data());
  if (!residual.empty()) args.residual = Input(residual.data());
  Run(args, pool);
  WriteNpy(options.output, x.shape, x.values);
}

}  // namespace fusenorm::cli
