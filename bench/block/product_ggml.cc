// ggml's product, with its repacked layout where it has one.

#include "bench/block/ggml_call.h"
#include "bench/block/product_problem.h"

namespace fusenorm::bench {
namespace {

class Theirs final : public ProductProblem {
 public:
  using ProductProblem::ProductProblem;

  static ggml_backend_buffer_type_t PlaceFor(ggml_type type) { return PlaceOfWeights(type); }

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
