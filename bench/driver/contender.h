// A program's best call for one case and thread count: chosen, checked and ready to time.

#ifndef FUSENORM_BENCH_DRIVER_CONTENDER_H_
#define FUSENORM_BENCH_DRIVER_CONTENDER_H_

#include <benchmark/benchmark.h>

#include <string>

#include "bench/driver/program.h"

namespace fusenorm::bench {

struct Contender {
  std::string way;
  Call call;
  size_t bytes = 0;
  double error = 0;
  bool right = false;
  double seconds = 0;    // A first estimate of one call's time.
  long page_faults = 0;  // During timing, since the caller last cleared this.
};

// Tries each of the ways. Throws Unsupported if none can be set up.
Contender ChooseContender(Problem& problem, int threads);

// Calls for a warm-up's time, and three times unless that takes long. Returns the best time per
// call, from batches that outlast reading the clock.
double BestSeconds(const Call& call);

// Fills the caches and wakes the workers.
void WarmUp(const Contender& contender);

// The timed loop. A case with an idle time must be registered with UseManualTime.
void TimeCalls(benchmark::State& state, double idle_seconds, Contender& contender);

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_DRIVER_CONTENDER_H_
