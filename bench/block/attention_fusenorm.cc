// Our attention, on OpenMP's threads. It is narrow, unless FUSENORM_BENCH_FLOAT is set.

#include <cstdlib>

#include "bench/block/attention_problem.h"
#include "bench/block/openmp_pool.h"
#include "bench/driver/our_library.h"
#include "fusenorm/attention.hpp"

namespace fusenorm::bench {
namespace {

class Ours final : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  std::vector<Way> Ways(int threads) override {
    return {{"one call", [this, threads] { return SetUp(OpenMpPool(threads)); }}};
  }

 private:
  Call SetUp(const std::shared_ptr<ThreadPool>& pool) {
    fusenorm_attention_args args = fusenorm_attention_args_init(queries, keys, kHeads, dim);
    args.kv_heads = kKvHeads;
    args.narrow = std::getenv("FUSENORM_BENCH_FLOAT") == nullptr ? 1 : 0;
    args.q.data = q.data();
    args.k.type = args.v.type = FUSENORM_F16;
    args.mask = Input(mask.data(), FUSENORM_F16);
    args.y = Output(y.data());
    args.scratch_bytes = ScratchBytes(args);
    args.workspace_bytes = WorkspaceBytes(args, pool->threads());
    return {[this, pool, args, scratch = Stored(args.scratch_bytes),
             workspace = Stored(args.workspace_bytes)]() mutable {
      args.scratch = scratch.data();
      args.workspace = workspace.data();
      args.k.data = NextCache();
      args.v.data = static_cast<const char*>(args.k.data) + Bytes() / 2;
      Run(args, *pool);
    }};
  }
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv, {VersionAndTarget, AttentionEntries<Ours>(), omp_set_num_threads});
}
