// One op on ggml's CPU backend, over memory of ours.

#ifndef FUSENORM_BENCH_BLOCK_GGML_CALL_H_
#define FUSENORM_BENCH_BLOCK_GGML_CALL_H_

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <string>

namespace fusenorm::bench {

inline std::string GgmlVersion() { return ggml_version(); }

// As llama.cpp chooses it: repacked, where ggml has such a layout.
inline ggml_backend_buffer_type_t PlaceOfWeights(ggml_type type) {
  constexpr int64_t kSide = 512;
  ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
  const auto extras =
      reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
          ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
  const ggml_context_ptr context(ggml_init({1 << 16, nullptr, true}));
  ggml_tensor* weights = ggml_new_tensor_2d(context.get(), type, kSide, kSide);
  ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, kSide, kSide);
  for (ggml_backend_buffer_type_t* extra = extras(cpu); *extra != nullptr; ++extra) {
    const ggml_backend_buffer_ptr empty(weights->buffer =
                                            ggml_backend_buft_alloc_buffer(*extra, 0));
    if (ggml_backend_dev_supports_op(cpu, ggml_mul_mat(context.get(), weights, x))) return *extra;
  }
  return ggml_backend_cpu_buffer_type();
}

class GgmlCall {
 public:
  explicit GgmlCall(int threads) { ggml_backend_cpu_set_n_threads(backend_.get(), threads); }

  ggml_context* context() const { return context_.get(); }

  ggml_tensor* Finish(ggml_tensor* result, void* data) {
    result->data = data;
    ggml_build_forward_expand(graph_, result);
    return result;
  }
  void Run() const { ggml_backend_graph_compute(backend_.get(), graph_); }

 private:
  ggml_backend_ptr backend_{ggml_backend_cpu_init()};
  ggml_context_ptr context_{ggml_init({1 << 16, nullptr, /*no_alloc=*/true})};
  ggml_cgraph* graph_ = ggml_new_graph_custom(context(), 16, false);
};

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_BLOCK_GGML_CALL_H_
