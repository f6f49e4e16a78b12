// fusenorm's prepared call, on one row.

#include <memory>
#include <vector>

#include "bench/norms/harness/bench_program.h"
#include "bench/norms/programs/fusenorm_calls.h"

namespace fusenorm::bench {
namespace {

Call Prepare(const fusenorm_args& args) {
  const auto prepared = std::make_shared<fusenorm_prepared>();
  ThrowUnlessOk(fusenorm_prepare(&args, prepared.get()));
  return {[prepared, &args] {
    ThrowUnlessOk(fusenorm_run_prepared(prepared.get(), args.x.data, args.residual.data,
                                        args.sum.data, args.y.data, nullptr));
  }};
}

std::vector<Way> Ways(Workload& work, int /*threads*/) {
  return {{"prepared", [&work] { return Prepare(work.args); }}};
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv,
              {VersionAndTarget, [](const Case& spec) { return spec.rows == 1; }, Ways});
}
