// The yardstick: reading the cache, or the multiplications alone, whichever takes longer.

#include "bench/block/attention_problem.h"
#include "bench/block/peak.h"
#include "bench/driver/our_library.h"
#include "fusenorm/product.h"

namespace fusenorm::bench {
namespace {

class Limit final : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  std::vector<Way> Ways(int /*threads*/) override {
    const char* kernel = nullptr;
    Check(fusenorm_product_kernel(FUSENORM_F32, &kernel));
    const int64_t products = (SeenBy(0) + keys) * queries * kHeads * dim;
    // A vector has twice as many 16-bit integers as floats.
    const int64_t as_floats = queries == 1 ? products : products / 2;
    return {SlowerOf({[this] { ReadOnAllThreads(NextCache(), Bytes()); }},
                     {[=] { MultiplyOnAllThreads(kernel, FUSENORM_F32, as_floats); }})};
  }
  double Error() const override { return 0; }  // It has no answer.
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv, {VersionAndTarget, AttentionEntries<Limit>(), omp_set_num_threads});
}
