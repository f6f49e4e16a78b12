#include "bench/norms/harness/bench_program.h"

#include <unistd.h>

namespace fusenorm::bench {
namespace {

class NormProblem final : public Problem {
 public:
  NormProblem(const NormProgram& norms, const Case& spec) : norms_(norms), work_(spec) {}

  std::vector<Way> Ways(int threads) override { return norms_.ways(work_, threads); }
  void SpoilOutputs() override { work_.SpoilOutputs(); }
  double Error() const override { return norms_.error(work_); }
  double Tolerance() const override { return bench::Tolerance(work_); }
  size_t Bytes() const override { return work_.bytes; }

 private:
  const NormProgram& norms_;
  Workload work_;
};

}  // namespace

int NormMain(int argc, char** argv, const NormProgram& norms) {
  const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  Program program{norms.version, {}, norms.use_threads};
  for (const Case& spec : AllCases()) {
    if (!norms.enters(spec)) continue;
    const auto set_up = [&norms, spec, memory] {
      if (spec.elements() * 2 * sizeof(float) > memory / 2) {
        throw Unsupported("needs more than half of the machine's memory");
      }
      return std::make_unique<NormProblem>(norms, spec);
    };
    program.entries.push_back(
        {spec.Name(), set_up, spec.idle_seconds, spec.option == Option::kAlwaysSplit ? 2 : 1});
  }
  return Main(argc, argv, program);
}

}  // namespace fusenorm::bench
