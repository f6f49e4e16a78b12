// What a benchmark program supplies, and the main function that checks and times it.

#ifndef FUSENORM_BENCH_NORMS_HARNESS_BENCH_PROGRAM_H_
#define FUSENORM_BENCH_NORMS_HARNESS_BENCH_PROGRAM_H_

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/norms/harness/answer_check.h"
#include "bench/norms/harness/bench_case.h"
#include "bench/norms/harness/workload.h"

namespace fusenorm::bench {

// Thrown while setting up a call that the library cannot make. Any other exception is a failure.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Call {
  std::function<void()> run;  // The only thing that is timed.
  // For a library that allocates its output: copies the latest one into the workload.
  std::function<void()> collect{};
};

// One way for a library to compute a case. Of its ways, the fastest right one is timed.
struct Way {
  std::string name;
  std::function<Call()> set_up;
};

struct Program {
  std::string (*version)();  // Throws if this build of the library must not be timed.
  bool (*enters)(const Case&);
  std::vector<Way> (*ways)(Workload&, int threads);
  void (*use_threads)(int) = [](int) {};  // For a library whose thread count is global.
  double (*error)(const Workload&) = AnswerError;
};

// The topics of plain LayerNorm and RMSNorm, in which every library takes part.
inline bool IsPlainRowCase(const Case& spec) {
  return spec.topic == "rows" || spec.topic == "odd" || spec.topic == "asleep" ||
         spec.topic == "large_mean";
}

inline bool IsPlainRowOrImageCase(const Case& spec) {
  return IsPlainRowCase(spec) || spec.is_image();
}

// Runs as a Google Benchmark program, with `--threads=1,2` as one more flag. With `--serve`, prints
// a line of JSON about itself, then answers each case name on standard input with one round of
// timings, so that a driver can make several programs take turns.
int Main(int argc, char** argv, const Program& program);

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_HARNESS_BENCH_PROGRAM_H_
