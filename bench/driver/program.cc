// The two modes of a benchmark program: by itself, and taking turns under a driver.

#include "bench/driver/program.h"

#include <benchmark/benchmark.h>
#include <sched.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <sstream>
#include <string_view>
#include <thread>
#include <utility>

#include "bench/driver/contender.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace fusenorm::bench {
namespace {

using Json = nlohmann::ordered_json;

// An entry at one thread count.
struct Threaded {
  std::string name;
  const Entry* entry;
  int threads;
};

// Keeps the latest case set up, at each thread count that it has been asked for.
class Stage {
 public:
  explicit Stage(const Program& program) : program_(program) {}

  Contender& Prepare(const Threaded& timed) {
    if (entry_ != timed.entry || !problem_) {
      contenders_.clear();
      problem_.reset();
      entry_ = timed.entry;
      problem_ = entry_->set_up();
    }
    program_.use_threads(timed.threads);
    if (!contenders_.contains(timed.threads)) {
      contenders_.emplace(timed.threads, ChooseContender(*problem_, timed.threads));
    }
    return contenders_.at(timed.threads);
  }

 private:
  const Program& program_;
  const Entry* entry_ = nullptr;
  std::unique_ptr<Problem> problem_;
  std::map<int, Contender> contenders_;
};

class SampleCollector final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      seconds.push_back(run.real_accumulated_time / static_cast<double>(run.iterations));
    }
  }

  std::vector<double> seconds;
};

// Calls body() on the first core that this process may use. Cores differ, by design or by what
// shares them, and each program would otherwise keep to the one it happened to start on.
template <class Body>
void OnFirstCore(Body body) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return body();
  int core = 0;
  while (!CPU_ISSET(core, &allowed)) ++core;
  cpu_set_t first{};
  CPU_SET(core, &first);
  sched_setaffinity(0, sizeof(first), &first);
  body();
  sched_setaffinity(0, sizeof(allowed), &allowed);
#else
  body();
#endif
}

template <class Body>
auto* Register(const Threaded& timed, Body body) {
  auto* registered = benchmark::RegisterBenchmark(timed.name.c_str(), body);
  return timed.entry->idle_seconds > 0 ? registered->UseManualTime() : registered->UseRealTime();
}

// One round: a warm-up, then three samples of a millisecond or a call, or one of a long call.
Json TimeRound(Stage& stage, const Threaded& timed) {
  Contender& contender = stage.Prepare(timed);
  const double period = contender.seconds + timed.entry->idle_seconds;
  const int samples = contender.seconds > 0.005 ? 1 : 3;
  bool warm = false;
  benchmark::ClearRegisteredBenchmarks();
  Register(timed,
           [&](benchmark::State& state) {
             if (!std::exchange(warm, true)) WarmUp(contender);
             TimeCalls(state, timed.entry->idle_seconds, contender);
           })
      ->Iterations(1 + static_cast<int>(0.001 / period))
      ->Repetitions(samples);
  SampleCollector collector;
  const auto run = [&] { benchmark::RunSpecifiedBenchmarks(&collector); };
  // A library that allocates in each call may grow the heap a few times before it settles.
  constexpr int kMostAttempts = 6;
  constexpr long kNegligibleFaults = 16;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    contender.page_faults = 0;
    collector.seconds.clear();
    timed.threads == 1 ? OnFirstCore(run) : run();
    if (contender.page_faults <= kNegligibleFaults) break;
  }
  return {{"way", contender.way},         {"right", contender.right},
          {"error", contender.error},     {"bytes", contender.bytes},
          {"seconds", collector.seconds}, {"page_faults", contender.page_faults}};
}

int Serve(const Program& program, const std::vector<Threaded>& cases) {
  int cache_bytes = 0;
  for (const auto& cache : benchmark::CPUInfo::Get().caches) {
    cache_bytes = std::max(cache_bytes, cache.size);
  }
  Json hello = {{"version", program.version()}, {"cache_bytes", cache_bytes}};
  for (const Threaded& timed : cases) hello["cases"].push_back(timed.name);
  std::cout << hello << std::endl;
  Stage stage(program);
  for (std::string name; std::getline(std::cin, name);) {
    const auto timed = std::ranges::find(cases, name, &Threaded::name);
    if (timed == cases.end()) throw std::invalid_argument("no case is named " + name);
    try {
      std::cout << TimeRound(stage, *timed) << std::endl;
    } catch (const Unsupported& unsupported) {
      std::cout << Json{{"unsupported", unsupported.what()}} << std::endl;
    }
  }
  return 0;
}

int RunAlone(const Program& program, const std::vector<Threaded>& cases) {
  benchmark::AddCustomContext("library", program.version());
  Stage stage(program);
  bool all_right = true;
  for (const Threaded& timed : cases) {
    auto* registered = Register(timed, [&](benchmark::State& state) {
      try {
        Contender& contender = stage.Prepare(timed);
        if (contender.right) return TimeCalls(state, timed.entry->idle_seconds, contender);
        all_right = false;
        state.SkipWithError("wrong answer");
      } catch (const Unsupported& unsupported) {
        state.SkipWithError(unsupported.what());
      }
    });
    if (timed.entry->idle_seconds > 0) registered->Iterations(20);
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 && all_right ? 0 : 1;
}

std::vector<Threaded> AtEachCount(const Program& program, const std::string& thread_counts) {
  std::vector<Threaded> cases;
  for (const Entry& entry : program.entries) {
    std::istringstream counts(thread_counts);
    for (std::string count; std::getline(counts, count, ',');) {
      const int threads = std::atoi(count.c_str());
      if (threads < 1)
        throw std::invalid_argument("--threads takes positive numbers, not " + count);
      if (threads >= entry.least_threads)
        cases.push_back({entry.name + "/t" + count, &entry, threads});
    }
  }
  return cases;
}

// Freed memory stays mapped, so a library that allocates in every call takes no page faults for it.
void KeepFreedMemory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
#endif
}

}  // namespace

int Main(int argc, char** argv, const Program& program) try {
  KeepFreedMemory();
  benchmark::Initialize(&argc, argv);
  const unsigned cores = std::thread::hardware_concurrency();
  std::string thread_counts = cores > 1 ? "1," + std::to_string(cores) : "1";
  bool serve = false;
  for (const std::string_view flag : std::span(argv + 1, argv + argc)) {
    if (flag == "--serve") {
      serve = true;
    } else if (flag.starts_with("--threads=")) {
      thread_counts = flag.substr(flag.find('=') + 1);
    } else {
      throw std::invalid_argument("unknown flag " + std::string(flag));
    }
  }
  const std::vector<Threaded> cases = AtEachCount(program, thread_counts);
  return serve ? Serve(program, cases) : RunAlone(program, cases);
} catch (const std::exception& failure) {
  std::cerr << argv[0] << ": " << failure.what() << "\n";
  return 1;
}

}  // namespace fusenorm::bench
