// The yardstick: reading the weights, or the multiplications alone, whichever takes longer.

#include "bench/block/peak.h"
#include "bench/block/product_problem.h"
#include "bench/driver/our_library.h"
#include "fusenorm/product.h"

namespace fusenorm::bench {
namespace {

class Limit final : public ProductProblem {
 public:
  using ProductProblem::ProductProblem;

  std::vector<Way> Ways(int /*threads*/) override {
    const fusenorm_type type = *OurType(weights.type);
    const char* kernel = nullptr;
    Check(fusenorm_product_kernel(type, &kernel));
    const Call read{[this] {
      const ggml_tensor* matrix = weights.Next();
      ReadOnAllThreads(matrix->data, ggml_nbytes(matrix));
    }};
    const Call multiply{
        [=, this] { MultiplyOnAllThreads(kernel, type, rows * kInputs * kOutputs); }};
    return {SlowerOf(read, multiply)};
  }
  double Error() const override { return 0; }  // It has no answer.
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv, {VersionAndTarget, ProductEntries<Limit>(), omp_set_num_threads});
}
