// Chooses among a program's ways, and times calls.

#include "bench/driver/contender.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <tuple>
#include <utility>

namespace fusenorm::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kWarmUpSeconds = 0.003;
constexpr double kLongCallSeconds = 0.04;  // No cache holds the data of a call this long.

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Contender Try(Problem& problem, const Way& way) {
  Contender contender{way.name, way.set_up(), problem.Bytes()};
  problem.SpoilOutputs();
  contender.call.run();
  if (contender.call.collect) contender.call.collect();
  contender.error = problem.Error();
  contender.right = contender.error <= problem.Tolerance();
  contender.seconds = BestSeconds(contender.call);
  return contender;
}

long PageFaults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

}  // namespace

double BestSeconds(const Call& call) {
  const Clock::time_point start = Clock::now();
  double best = 1e9;
  for (int batches = 1, calls = 1;; ++batches) {
    const Clock::time_point batch_start = Clock::now();
    for (int i = 0; i < calls; ++i) call.run();
    const double seconds = SecondsSince(batch_start);
    best = std::min(best, seconds / calls);
    if (seconds < 20e-6) calls *= 2;
    if (SecondsSince(start) > (kWarmUpSeconds * (batches < 3 ? 4 : 1))) return best;
  }
}

Contender ChooseContender(Problem& problem, int threads) {
  const std::vector<Way> ways = problem.Ways(threads);
  std::optional<Contender> best;
  const Way* best_way = nullptr;
  std::string refusal;
  for (const Way& way : ways) {
    if (best)
      best->call = {};  // Its threads, if it has its own, would spin against the next way's.
    try {
      Contender next = Try(problem, way);
      if (best &&
          std::tuple(!best->right, best->seconds) <= std::tuple(!next.right, next.seconds)) {
        continue;
      }
      best = std::move(next);
      best_way = &way;
    } catch (const Unsupported& unsupported) {
      refusal = unsupported.what();
    }
  }
  if (!best) throw Unsupported(refusal);
  if (!best->call.run) {
    best->call = best_way->set_up();
    best->call.run();
  }
  return *std::move(best);
}

void WarmUp(const Contender& contender) {
  if (contender.seconds < kLongCallSeconds) BestSeconds(contender.call);
}

void TimeCalls(benchmark::State& state, double idle_seconds, Contender& contender) {
  const long faults_before = PageFaults();
  if (idle_seconds == 0) {
    for ([[maybe_unused]] auto iteration : state) contender.call.run();
  } else {
    for ([[maybe_unused]] auto iteration : state) {
      // The caller stays busy, as a host does with serial work, so only the workers fall asleep.
      const Clock::time_point idle_start = Clock::now();
      while (SecondsSince(idle_start) < idle_seconds) benchmark::ClobberMemory();
      const Clock::time_point start = Clock::now();
      contender.call.run();
      state.SetIterationTime(SecondsSince(start));
    }
  }
  contender.page_faults += PageFaults() - faults_before;
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(contender.bytes));
  state.SetLabel(contender.way);
}

}  // namespace fusenorm::bench
