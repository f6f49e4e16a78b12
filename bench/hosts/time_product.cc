// The product of each type of weights beside ggml's, and beside the limit of this machine's
// multipliers and memory: time_product [CASE_REGEX [ROWS...]]
//
// Both start from float32 rows and run on OpenMP's threads. ggml has its repacked layout where it
// has one. Each call takes another copy of the weights, which together outgrow the caches.

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <nlohmann/json.hpp>
#include <random>
#include <regex>
#include <vector>

#include "bench/hosts/peak.h"
#include "fusenorm/product.hpp"
#include "runtime/hosts/llama/weight_types.h"

namespace {

constexpr int64_t kOutputs = 4096, kInputs = 4096;
constexpr size_t kAllBytes = 256 << 20;
constexpr int kRounds = 9;

std::vector<float> Noise(size_t count) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Copies of one matrix, whose rows are drawn from a few that ggml has quantized.
class Weights {
 public:
  Weights(ggml_type type, bool repacked) {
    constexpr int64_t kDistinct = 16;
    const size_t row_bytes = ggml_row_size(type, kInputs);
    std::vector<char> bytes(kOutputs * row_bytes);
    ggml_quantize_chunk(type, Noise(kDistinct * kInputs).data(), bytes.data(), 0, kDistinct,
                        kInputs, std::vector<float>(kInputs, 1).data());
    for (size_t i = kDistinct * row_bytes; i < bytes.size(); ++i)
      bytes[i] = bytes[i - kDistinct * row_bytes];
    copies_.resize(kAllBytes / bytes.size());
    for (ggml_tensor*& copy : copies_)
      copy = ggml_new_tensor_2d(context_.get(), type, kInputs, kOutputs);
    buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(
        context_.get(), repacked ? BestBufferType(type) : ggml_backend_cpu_buffer_type()));
    for (ggml_tensor* copy : copies_) ggml_backend_tensor_set(copy, bytes.data(), 0, bytes.size());
  }

  ggml_tensor* Next() { return copies_[next_++ % copies_.size()]; }

 private:
  // As llama.cpp chooses it.
  ggml_backend_buffer_type_t BestBufferType(ggml_type type) const {
    ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    const auto extras =
        reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
            ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
    const ggml_context_ptr context(ggml_init({1 << 16, nullptr, true}));
    ggml_tensor* weights = ggml_new_tensor_2d(context.get(), type, kInputs, kOutputs);
    ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, kInputs, 512);
    for (ggml_backend_buffer_type_t* extra = extras(cpu); *extra != nullptr; ++extra) {
      const ggml_backend_buffer_ptr empty(weights->buffer =
                                              ggml_backend_buft_alloc_buffer(*extra, 0));
      if (ggml_backend_dev_supports_op(cpu, ggml_mul_mat(context.get(), weights, x))) return *extra;
    }
    return ggml_backend_cpu_buffer_type();
  }

  ggml_context_ptr context_{ggml_init({1 << 20, nullptr, /*no_alloc=*/true})};
  ggml_backend_buffer_ptr buffer_;
  std::vector<ggml_tensor*> copies_;
  size_t next_ = 0;
};

double Seconds(const std::function<void()>& call, size_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < calls; ++i) call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(calls);
}

void OnOpenMp(void* /*host*/, size_t count, fusenorm_task task, void* context) {
#pragma omp parallel for schedule(static)
  for (size_t i = 0; i < count; ++i) task(context, i);
}

void TimeCase(const std::string& name, fusenorm_type type, Weights& theirs, Weights& plain,
              int64_t rows) {
  const int threads = omp_get_max_threads();
  const ggml_backend_ptr backend(ggml_backend_cpu_init());
  ggml_backend_cpu_set_n_threads(backend.get(), threads);
  const ggml_context_ptr context(
      ggml_init({(1 << 20) + rows * (kInputs + kOutputs) * sizeof(float), nullptr, false}));
  ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, kInputs, rows);
  std::ranges::copy(Noise(rows * kInputs), static_cast<float*>(x->data));
  ggml_tensor* expected = ggml_mul_mat(context.get(), theirs.Next(), x);
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 8, false);
  ggml_build_forward_expand(graph, expected);
  const auto ggml = [&] {
    expected->src[0] = theirs.Next();
    ggml_backend_graph_compute(backend.get(), graph);
  };

  fusenorm_pool* pool = nullptr;
  fusenorm::Check(fusenorm_pool_wrap(OnOpenMp, nullptr, threads, &pool));
  size_t values = 0;
  fusenorm_type_name(type, &values, nullptr);
  fusenorm_matrix matrix = fusenorm_matrix_init(type, kOutputs, kInputs);
  std::vector<float> quantized(rows * kInputs), y(rows * kOutputs);
  fusenorm_product_args args = fusenorm_product_args_init(&matrix, rows);
  const bool converts = values > 1 && rows > 1;
  const fusenorm_input floats = fusenorm::Input(x->data, FUSENORM_F32);
  args.x = converts
               ? fusenorm::Input(quantized.data(), values == 32 ? FUSENORM_Q8_0 : FUSENORM_Q8_K)
               : floats;
  args.y = fusenorm::Output(y.data());
  args.narrow = 1;  // As ggml rounds.
  std::vector<char> workspace(fusenorm::WorkspaceBytes(args, threads));
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  const auto ours = [&] {
    matrix.data = plain.Next()->data;
    if (converts)
      fusenorm::Check(fusenorm_convert(rows, kInputs, floats,
                                       fusenorm::Output(quantized.data(), args.x.type), pool));
    fusenorm::Run(args, pool);
  };

  const auto calls = static_cast<size_t>(std::ceil(0.01 / Seconds(ggml, 2)));
  ours();
  for (size_t i = 0; i < y.size(); ++i) {
    if (std::abs(y[i] - static_cast<float*>(expected->data)[i]) < 0.1 * std::sqrt(kInputs))
      continue;
    throw std::runtime_error(name + " differs from ggml's result");
  }
  const char* kernel = nullptr;
  fusenorm::Check(fusenorm_product_kernel(type, &kernel));
  const auto read = [&] {
    const ggml_tensor* weights = plain.Next();
    fusenorm::bench::ReadOnAllThreads(weights->data, ggml_nbytes(weights));
  };
  nlohmann::ordered_json seconds;
  for (int round = 0; round < kRounds; ++round) {
    seconds["ggml"].push_back(Seconds(ggml, calls));
    seconds["fusenorm"].push_back(Seconds(ours, calls));
    const double peak = fusenorm::bench::PeakProductsASecond(kernel, type);
    seconds["the limit"].push_back(
        std::max(Seconds(read, calls), static_cast<double>(rows * kInputs * kOutputs) / peak));
  }
  const nlohmann::ordered_json line = {{"case", name}, {"seconds", seconds}};
  std::puts(line.dump().c_str());
  std::fflush(stdout);
  fusenorm_pool_destroy(pool);
}

}  // namespace

int main(int count, char** words) try {
  const std::regex wanted(count > 1 ? words[1] : ".*");
  std::vector<int64_t> all_rows = {1, 4, 16, 32, 512};
  if (count > 2) all_rows.clear();
  for (int i = 2; i < count; ++i) all_rows.push_back(std::stoi(words[i]));
  for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
    const auto theirs = static_cast<ggml_type>(index);
    const std::optional<fusenorm_type> type = fusenorm::llama::WeightTypeOf(theirs);
    if (!type) continue;
    std::optional<Weights> repacked, plain;
    for (const int64_t rows : all_rows) {
      const std::string name =
          ggml_type_name(theirs) + (", " + std::to_string(rows)) + (rows == 1 ? " row" : " rows");
      if (!std::regex_search(name, wanted)) continue;
      if (!plain) repacked.emplace(theirs, true), plain.emplace(theirs, false);
      TimeCase(name, *type, *repacked, *plain, rows);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
