// ggml's product, with its repacked layout where it has one.

#include "bench/steps/ggml_call.h"
#include "bench/steps/product_problem.h"

namespace fusenorm::bench {
namespace {

class Theirs final : public ProductProblem {
 public:
  using ProductProblem::ProductProblem;

  // As llama.cpp chooses it.
  static ggml_backend_buffer_type_t PlaceFor(ggml_type type) {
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

  std::vector<Way> Ways(int threads) override {
    const auto set_up = [this, threads]() -> Call {
      const auto graph = std::make_shared<GgmlCall>(threads);
      ggml_tensor* input = ggml_new_tensor_2d(graph->context(), GGML_TYPE_F32, kInputs, rows);
      input->data = x.data();
      ggml_tensor* product =
          graph->Finish(ggml_mul_mat(graph->context(), weights.Next(), input), y.data());
      return {[this, graph, product] {
        product->src[0] = weights.Next();
        graph->Run();
      }};
    };
    return {{"graph", set_up}};
  }
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv, {GgmlVersion, ProductEntries<Theirs>()});
}
