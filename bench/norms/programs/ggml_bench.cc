// ggml's CPU graph, planned ahead, on a thread pool that persists as llama.cpp's does.

#include <ggml-cpu.h>
#include <ggml.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/norms/harness/bench_program.h"

namespace fusenorm::bench {
namespace {

ggml_type TypeOf(fusenorm_type type) {
  return type == FUSENORM_F32   ? GGML_TYPE_F32
         : type == FUSENORM_F16 ? GGML_TYPE_F16
                                : GGML_TYPE_BF16;
}

ggml_tensor* At(void* data, ggml_tensor* tensor) {
  tensor->data = data;
  return tensor;
}

// ggml normalizes float32 only, so other types are cast on the way in and out. Nodes share memory
// as its allocator would have them do; the `_inplace` forms would keep it from fusing RMSNorm with
// the multiplication.
ggml_tensor* BuildNorm(ggml_context* context, Workload& work) {
  const ggml_type type = TypeOf(work.spec.type);
  const auto cols = static_cast<int64_t>(work.spec.cols);
  const auto matrix = [&](void* data) {
    return At(data, ggml_new_tensor_2d(context, type, cols, static_cast<int64_t>(work.spec.rows)));
  };
  const auto vector = [&](float* data) {
    return At(data, ggml_new_tensor_1d(context, GGML_TYPE_F32, cols));
  };
  const bool cast = type != GGML_TYPE_F32;
  void* wide = cast ? work.Allocate(work.spec.elements() * sizeof(float)) : work.y;

  ggml_tensor* node = matrix(work.x);
  if (work.sum) node = At(work.sum, ggml_add(context, node, matrix(work.residual)));
  if (cast) node = At(wide, ggml_cast(context, node, GGML_TYPE_F32));
  node = At(wide, work.bias ? ggml_norm(context, node, kEps) : ggml_rms_norm(context, node, kEps));
  node = At(wide, ggml_mul(context, node, vector(work.weight_f32)));
  if (work.bias) node = At(wide, ggml_add(context, node, vector(work.bias_f32)));
  return cast ? At(work.y, ggml_cast(context, node, type)) : node;
}

Call SetUp(Workload& work, int threads) {
  constexpr size_t kMostTensors = 16;
  const size_t size = kMostTensors * ggml_tensor_overhead() + ggml_graph_overhead();
  const std::shared_ptr<ggml_context> context(ggml_init({size, nullptr, /*no_alloc=*/true}),
                                              ggml_free);
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, BuildNorm(context.get(), work));

  ggml_threadpool_params parameters = ggml_threadpool_params_default(threads);
  const std::shared_ptr<ggml_threadpool> pool(ggml_threadpool_new(&parameters),
                                              ggml_threadpool_free);
  ggml_cplan plan = ggml_graph_plan(graph, threads, pool.get());
  plan.work_data = static_cast<uint8_t*>(work.Allocate(plan.work_size));
  return {[context, pool, graph, plan]() mutable {
    if (ggml_graph_compute(graph, &plan) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml_graph_compute failed");
    }
  }};
}

std::vector<Way> Ways(Workload& work, int threads) {
  return {{work.spec.type == FUSENORM_F32 ? "graph" : "graph with casts",
           [&work, threads] { return SetUp(work, threads); }}};
}

std::string Version() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && !ggml_cpu_has_avx2()) {
    throw std::runtime_error("this ggml was built without AVX2, which the CPU has");
  }
#endif
  const char* vectors = ggml_cpu_has_avx512() ? ", AVX-512"
                        : ggml_cpu_has_avx2() ? ", AVX2"
                        : ggml_cpu_has_neon() ? ", NEON"
                                              : "";
  return std::string(ggml_version()) + vectors;
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  ggml_cpu_init();
  return NormMain(argc, argv, {Version, IsPlainRowCase, Ways});
}
