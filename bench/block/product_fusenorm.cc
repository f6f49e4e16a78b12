// Our product, from float32 rows as ggml's is, and on OpenMP's threads too.

#include "bench/block/openmp_pool.h"
#include "bench/block/product_problem.h"
#include "bench/driver/our_library.h"
#include "fusenorm/product.hpp"

namespace fusenorm::bench {
namespace {

class Ours final : public ProductProblem {
 public:
  using ProductProblem::ProductProblem;

  std::vector<Way> Ways(int threads) override {
    return {{"narrow", [this, threads] { return SetUp(OpenMpPool(threads)); }}};
  }

 private:
  Call SetUp(const std::shared_ptr<ThreadPool>& pool) {
    const int64_t block = ggml_blck_size(weights.type);
    const bool converts = block > 1 && rows > 1;
    fusenorm_product_args args = fusenorm_product_args_init(&matrix_, rows);
    args.x = converts ? Input(quantized_.data(), block == 32 ? FUSENORM_Q8_0 : FUSENORM_Q8_K)
                      : Input(x.data());
    args.y = Output(y.data());
    args.narrow = 1;  // As ggml rounds.
    args.workspace_bytes = WorkspaceBytes(args, pool->threads());
    return {[this, pool, args, converts, workspace = Stored(args.workspace_bytes)]() mutable {
      args.workspace = workspace.data();
      matrix_.data = weights.Next()->data;
      if (converts)
        Check(fusenorm_convert(rows, kInputs, Input(x.data()),
                               Output(quantized_.data(), args.x.type), *pool));
      Run(args, *pool);
    }};
  }

  fusenorm_matrix matrix_ = fusenorm_matrix_init(*OurType(weights.type), kOutputs, kInputs);
  Floats quantized_ = x;
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv, {VersionAndTarget, ProductEntries<Ours>(), omp_set_num_threads});
}
