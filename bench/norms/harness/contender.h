// A program's best call for one case and thread count: chosen, checked and ready to time.

#ifndef FUSENORM_BENCH_NORMS_HARNESS_CONTENDER_H_
#define FUSENORM_BENCH_NORMS_HARNESS_CONTENDER_H_

#include <benchmark/benchmark.h>

#include <string>

#include "bench/norms/harness/bench_program.h"

namespace fusenorm::bench {

struct Contender {
  std::string way;
  Call call;
  double error = 0;
  bool right = false;
  double seconds = 0;    // A first estimate of one call's time.
  long page_faults = 0;  // During timing, since the caller last cleared this.
};

// Tries each of the program's ways. Throws Unsupported if none can be set up.
Contender ChooseContender(const Program& program, Workload& work, int threads);

// Fills the caches and wakes the workers.
void WarmUp(const Contender& contender);

// The timed loop. A case with an idle time must be registered with UseManualTime.
void TimeCalls(benchmark::State& state, const Workload& work, Contender& contender);

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_HARNESS_CONTENDER_H_
