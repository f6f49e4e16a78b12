// Makes each call that matches its argument once, for an emulator to trace. Before each it prints
// "CASE<tab>VARIANT<tab>MULTIPLY-ADDS", and calls Mark. The loops do not depend on the weights'
// values.

#include <cstdio>
#include <regex>
#include <string>

#include "bench/block/ggml_call.h"
#include "bench/block/noise.h"
#include "fusenorm/product.hpp"
#include "simd/attention/short_tile.h"

extern "C" [[gnu::noinline]] void Mark() { asm volatile(""); }

namespace fusenorm::bench {
namespace {

void Announce(const std::string& name, const char* variant, int64_t products = 0) {
  std::printf("%s\t%s\t%s\n", name.c_str(), variant, std::to_string(products).c_str());
  Mark();
}

ggml_tensor* Over(const GgmlCall& graph, Floats& values, int64_t cols) {
  ggml_tensor* tensor = ggml_new_tensor_2d(graph.context(), GGML_TYPE_F32, cols,
                                           static_cast<int64_t>(values.size()) / cols);
  tensor->data = values.data();
  return tensor;
}

void Product(const std::string& name, ggml_type type, int64_t rows, int64_t outputs,
             int64_t inputs) {
  Floats x = Noise(rows * inputs, 1), y(rows * outputs);
  Stored weights(outputs * ggml_row_size(type, inputs), 1);
  GgmlCall graph(1);
  ggml_tensor* theirs = ggml_new_tensor_2d(graph.context(), type, inputs, outputs);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_alloc_ctx_tensors_from_buft(graph.context(), PlaceOfWeights(type)));
  ggml_backend_tensor_set(theirs, weights.data(), 0, weights.size());
  graph.Finish(ggml_mul_mat(graph.context(), theirs, Over(graph, x, inputs)), y.data());
  Announce(name, "ggml");
  graph.Run();

  fusenorm_matrix matrix = fusenorm_matrix_init(*OurType(type), outputs, inputs);
  matrix.data = weights.data();
  fusenorm_product_args args = fusenorm_product_args_init(&matrix, rows);
  args.x = Input(x.data());
  args.y = Output(y.data());
  Stored workspace(args.workspace_bytes = WorkspaceBytes(args, 1));
  args.workspace = workspace.data();
  Announce(name, "fusenorm", rows > 1 ? rows * outputs * inputs : 0);
  Run(args);
}

void Norm(const std::string& name, fusenorm_kind kind, int64_t rows) {
  constexpr int64_t kCols = 2048;
  Floats x = Noise(rows * kCols, 1), y = x, weight = Noise(kCols, 2), bias = Noise(kCols, 3);
  const bool layer = kind == FUSENORM_LAYER_NORM;
  GgmlCall graph(1);
  ggml_context* context = graph.context();
  const auto into_y = [&](ggml_tensor* tensor) { return tensor->data = y.data(), tensor; };
  ggml_tensor* normed = (layer ? ggml_norm : ggml_rms_norm)(context, Over(graph, x, kCols), 1e-5f);
  ggml_tensor* result = into_y(ggml_mul(context, into_y(normed), Over(graph, weight, kCols)));
  graph.Finish(layer ? ggml_add(context, result, Over(graph, bias, kCols)) : result, y.data());
  Announce(name, "ggml");
  graph.Run();

  fusenorm_args args = fusenorm_args_init(kind, rows, kCols, 1e-5f);
  args.x = Input(x.data());
  args.weight = Input(weight.data());
  if (layer) args.bias = Input(bias.data());
  args.y = Output(y.data());
  Announce(name, "fusenorm");
  Run(args);
}

// One key block's scores, with heads of 128. Its peer is the peak of floats, which ggml multiplies.
void ShortTile(const std::string& name) {
  constexpr size_t kKeys = 128, kWords = 64;
  const simd::ShortKernels& kernels = simd::ActiveShortKernels();
  if (kernels.multiply == nullptr) return;
  std::vector<uint32_t, LineAllocator<uint32_t>> keys(kKeys * kWords),
      panel(kWords * simd::kGroupQueries);
  std::vector<int32_t, LineAllocator<int32_t>> sums(kKeys * simd::kGroupQueries);
  Announce(name, "fusenorm", kKeys * kWords * 2 * simd::kGroupQueries);
  kernels.multiply(
      {keys.data(), kKeys, kWords, panel.data(), kWords, simd::kGroupQueries, sums.data()});
}

void MakeCalls(const std::regex& wanted) {
  const auto make = [&](const std::string& name, auto call, auto... arguments) {
    if (std::regex_search(name, wanted)) call(name, arguments...);
  };
  for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
    const auto type = static_cast<ggml_type>(index);
    if (!OurType(type) || !ggml_is_quantized(type)) continue;
    make(std::string("tile of ") + ggml_type_name(type), Product, type, 48, 16, 512);
    make(std::string("one row of ") + ggml_type_name(type), Product, type, 1, 16, 2048);
  }
  make("RMSNorm of 1 row", Norm, FUSENORM_RMS_NORM, 1);
  make("RMSNorm of 8 rows", Norm, FUSENORM_RMS_NORM, 8);
  make("LayerNorm of 1 row", Norm, FUSENORM_LAYER_NORM, 1);
  make("LayerNorm of 8 rows", Norm, FUSENORM_LAYER_NORM, 8);
  make("narrow attention", ShortTile);
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  try {
    ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    fusenorm::bench::MakeCalls(std::regex(argc > 1 ? argv[1] : ""));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
