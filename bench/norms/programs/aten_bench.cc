// PyTorch's ATen from C++, past the dispatcher and autograd wherever it has a direct CPU entry.

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/add_cpu_dispatch.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>
#include <ATen/ops/native_group_norm_cpu_dispatch.h>
#include <ATen/ops/native_layer_norm_cpu_dispatch.h>
#include <ATen/ops/rms_norm_compositeimplicitautograd_dispatch.h>
#include <c10/core/InferenceMode.h>
#include <torch/headeronly/version.h>

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/norms/harness/bench_program.h"

namespace fusenorm::bench {
namespace {

using MaybeTensor = std::optional<at::Tensor>;

MaybeTensor View(void* data, fusenorm_type type, at::IntArrayRef sizes) {
  if (data == nullptr) return std::nullopt;
  return at::from_blob(data, sizes,
                       type == FUSENORM_F32   ? at::kFloat
                       : type == FUSENORM_F16 ? at::kHalf
                                              : at::kBFloat16);
}

// For the operators that have no form that writes into a given tensor. The previous result is freed
// first, so the allocator hands its memory out again, still in the cache.
template <class Operator>
Call Allocating(Workload& work, Operator compute) {
  auto result = std::make_shared<at::Tensor>();
  return {[=]() mutable {
            result->reset();
            *result = compute();
          },
          [=, &work] { std::memcpy(work.y, result->data_ptr(), result->nbytes()); }};
}

Call RowNorm(Workload& work) {
  const fusenorm_type type = work.spec.type;
  const auto rows = static_cast<int64_t>(work.spec.rows);
  const auto cols = static_cast<int64_t>(work.spec.cols);
  return Allocating(
      work,
      [cols, x = *View(work.x, type, {rows, cols}),
       residual = View(work.residual, type, {rows, cols}), sum = View(work.sum, type, {rows, cols}),
       weight = View(work.weight, type, cols), bias = View(work.bias, type, cols)]() mutable {
        const at::Tensor& input = sum ? at::cpu::add_out(*sum, x, *residual) : x;
        if (bias) return std::get<0>(at::cpu::native_layer_norm(input, cols, weight, bias, kEps));
        return at::compositeimplicitautograd::rms_norm(input, cols, weight, kEps);
      });
}

at::Tensor ImageView(void* data, const Image& image) {
  const auto n = static_cast<int64_t>(image.batch);
  const auto c = static_cast<int64_t>(image.channels);
  const auto side = static_cast<int64_t>(image.side);
  if (!image.channels_last) return at::from_blob(data, {n, c, side, side});
  return at::from_blob(data, {n, side, side, c}).permute({0, 3, 1, 2});
}

MaybeTensor PerChannel(void* data, const Image& image) {
  return View(data, FUSENORM_F32, static_cast<int64_t>(image.channels));
}

Call GroupNorm(Workload& work) {
  const Image& image = work.spec.image;
  return Allocating(
      work, [image, x = ImageView(work.x, image), weight = PerChannel(work.weight, image),
             bias = PerChannel(work.bias, image)] {
        return std::get<0>(at::cpu::native_group_norm(x, weight, bias, image.batch, image.channels,
                                                      image.spatial(), image.groups, kEps));
      });
}

Call BatchNorm(Workload& work) {
  const Image& image = work.spec.image;
  const auto statistic = [&] {
    return *PerChannel(work.Allocate(image.channels * sizeof(float)), image);
  };
  return {[x = ImageView(work.x, image), y = ImageView(work.y, image), saved_mean = statistic(),
           saved_inv_std = statistic(), weight = PerChannel(work.weight, image),
           bias = PerChannel(work.bias, image), mean = PerChannel(work.running_mean, image),
           variance = PerChannel(work.running_variance, image)]() mutable {
    at::cpu::native_batch_norm_out(y, saved_mean, saved_inv_std, x, weight, bias, mean, variance,
                                   /*training=*/!mean, /*momentum=*/0, kEps);
  }};
}

std::vector<Way> Ways(Workload& work, int /*threads*/) {
  if (!work.spec.is_image()) {
    return {{work.bias ? "native_layer_norm" : "rms_norm", [&work] { return RowNorm(work); }}};
  }
  std::vector<Way> ways;
  if (IsBatchNorm(work.spec))
    ways.push_back({"native_batch_norm", [&work] { return BatchNorm(work); }});
  if (IsGroupNorm(work.spec))
    ways.push_back({"native_group_norm", [&work] { return GroupNorm(work); }});
  return ways;
}

std::string Version() { return TORCH_VERSION ", " + at::get_cpu_capability(); }

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  const c10::InferenceMode inference;
  return NormMain(argc, argv, {Version, IsPlainRowOrImageCase, Ways, at::set_num_threads});
}
