// fusenorm's prepared call, on one row.

#include <memory>
#include <vector>

#include "bench/driver/our_library.h"
#include "bench/norms/harness/bench_program.h"

namespace fusenorm::bench {
namespace {

Call Prepare(const fusenorm_args& args) {
  const auto prepared = std::make_shared<fusenorm_prepared>();
  Check(fusenorm_prepare(&args, prepared.get()));
  return {[prepared, &args] {
    Check(fusenorm_run_prepared(prepared.get(), args.x.data, args.residual.data, args.sum.data,
                                args.y.data, nullptr));
  }};
}

std::vector<Way> Ways(Workload& work, int /*threads*/) {
  return {{"prepared", [&work] { return Prepare(work.args); }}};
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return NormMain(argc, argv,
                  {VersionAndTarget, [](const Case& spec) { return spec.rows == 1; }, Ways});
}
