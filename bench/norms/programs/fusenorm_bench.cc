// fusenorm through its C ABI and its own pool. `--list-targets` names the targets this CPU runs.

#include <iostream>
#include <map>
#include <string_view>
#include <vector>

#include "bench/driver/our_library.h"
#include "bench/norms/harness/bench_program.h"
#include "fusenorm/fusenorm.h"
#include "runtime/parallel/pool.h"

namespace fusenorm::bench {
namespace {

fusenorm_pool* PoolOf(int threads) {
  static std::map<int, ThreadPool> pools;
  return pools.try_emplace(threads, threads).first->second;
}

// Goes round the pool's cutoffs, to show what they save and what they give up.
void SplitAlways(const fusenorm_args& args, fusenorm_pool& pool) {
  struct Context {
    const fusenorm_args* args;
    size_t shards;
  } context{&args, pool.threads};
  const fusenorm_task task = [](void* erased, size_t index) {
    const auto& call = *static_cast<const Context*>(erased);
    fusenorm_run_shard(call.args, index, call.shards);  // A failure shows as a wrong answer.
  };
  constexpr size_t kAboveEveryCutoffNanos = 1'000'000'000;
  pool.Run({pool.threads, task, &context, kAboveEveryCutoffNanos});
}

Call SetUp(const Workload& work, fusenorm_pool* pool) {
  if (work.spec.is_image()) {
    return {[&work, pool] { Check(fusenorm_run_channels(&work.image_args, pool)); }};
  }
  if (work.rope_args.tokens != 0) {
    return {[&work, pool] { Check(fusenorm_run_rope(&work.rope_args, pool)); }};
  }
  if (work.spec.option == Option::kAlwaysSplit) {
    return {[&work, pool] { SplitAlways(work.args, *pool); }};
  }
  return {[&work, pool] { Check(fusenorm_run(&work.args, pool)); }};
}

std::vector<Way> Ways(Workload& work, int threads) {
  return {{"one call", [&work, threads] { return SetUp(work, PoolOf(threads)); }}};
}

void ListTargets() {
  int supported = 0;
  for (size_t i = 0; const char* name = fusenorm_compiled_target(i, &supported); ++i) {
    if (supported) std::cout << name << "\n";
  }
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  if (argc == 2 && std::string_view(argv[1]) == "--list-targets") {
    ListTargets();
    return 0;
  }
  return NormMain(argc, argv, {VersionAndTarget, [](const Case&) { return true; }, Ways});
}
