// ggml's scheduler and allocator, on a CPU backend with the plug-in or without.

#ifndef FUSENORM_TESTS_RUNTIME_HOSTS_LLAMA_HOST_H_
#define FUSENORM_TESTS_RUNTIME_HOSTS_LLAMA_HOST_H_

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

namespace fusenorm::test {

using Floats = std::vector<float>;
using Bytes = std::vector<char>;
using Tensors = std::vector<ggml_tensor*>;

inline Floats ValuesOf(const ggml_tensor* tensor) {
  Floats values(ggml_nelements(tensor));
  ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  return values;
}

inline double RelativeError(const Floats& values, const Floats& expected) {
  double errors = 0, squares = 1e-30;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(values.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

// What llama.cpp sets up, with the plug-in or without.
class Host {
 public:
  explicit Host(bool plugged, int threads = 2, ggml_backend_t gpu = nullptr) {
    static const bool kLoaded = ggml_backend_load(FUSENORM_PLUGIN) != nullptr;
    EXPECT_TRUE(kLoaded);
    // Only a backend that the device makes is wrapped.
    ggml_backend_t backend = plugged
                                 ? ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)
                                 : ggml_backend_cpu_init();
    backend_.reset(backend);
    ggml_backend_cpu_set_n_threads(backend, threads);
    std::vector<ggml_backend_t> all{backend};
    if (gpu != nullptr) all.insert(all.begin(), gpu);
    scheduler_.reset(ggml_backend_sched_new(all.data(), nullptr, static_cast<int>(all.size()), 2048,
                                            false, true));
  }

  ggml_context* ctx() const { return context_.get(); }
  ggml_backend_sched_t scheduler() const { return scheduler_.get(); }

  // Seeded weights, in a buffer of their own.
  ggml_tensor* Leaf(ggml_type type, int64_t cols, int64_t rows, float spread = 1) {
    ggml_tensor* leaf = ggml_new_tensor_2d(ctx(), type, cols, rows);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(backend_.get(), ggml_nbytes(leaf));
    owned_.emplace_back(buffer);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_alloc(buffer, leaf, ggml_backend_buffer_get_base(buffer));
    Fill(leaf, spread);
    return leaf;
  }

  void Fill(ggml_tensor* leaf, float spread = 1) {
    Floats values(ggml_nelements(leaf));
    std::normal_distribution<float> normal(0, spread);
    for (float& value : values) value = normal(random_);
    Bytes bytes(ggml_nbytes(leaf));
    if (leaf->type == GGML_TYPE_I32) {
      ggml_cpu_fp32_to_i32(values.data(), reinterpret_cast<int32_t*>(bytes.data()),
                           ggml_nelements(leaf));
    } else {
      const Floats importance(leaf->ne[0], 1);
      ggml_quantize_chunk(leaf->type, values.data(), bytes.data(), 0, leaf->ne[1], leaf->ne[0],
                          ggml_quantize_requires_imatrix(leaf->type) ? importance.data() : nullptr);
    }
    ggml_backend_tensor_set(leaf, bytes.data(), 0, bytes.size());
  }

  // Runs the graph twice, since the second time its plan is reused.
  std::vector<Floats> Run(const Tensors& outputs) {
    ggml_cgraph* graph = ggml_new_graph(ctx());
    for (ggml_tensor* output : outputs) {
      ggml_set_output(output);
      ggml_build_forward_expand(graph, output);
    }
    ggml_backend_sched_reset(scheduler());
    for (int i = 0; i < 2; ++i)
      EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler(), graph), GGML_STATUS_SUCCESS);
    std::vector<Floats> results;
    for (const ggml_tensor* output : outputs) results.push_back(ValuesOf(output));
    return results;
  }

 private:
  std::mt19937 random_{1};
  ggml_context_ptr context_{ggml_init({4 << 20, nullptr, /*no_alloc=*/true})};
  ggml_backend_ptr backend_;
  std::vector<ggml_backend_buffer_ptr> owned_;
  ggml_backend_sched_ptr scheduler_;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_RUNTIME_HOSTS_LLAMA_HOST_H_
