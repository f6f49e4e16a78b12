// One op on ggml's CPU backend, over memory of ours.

#ifndef FUSENORM_BENCH_STEPS_GGML_CALL_H_
#define FUSENORM_BENCH_STEPS_GGML_CALL_H_

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <string>

namespace fusenorm::bench {

inline std::string GgmlVersion() { return ggml_version(); }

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

#endif  // FUSENORM_BENCH_STEPS_GGML_CALL_H_
