// What a benchmark program supplies, and the main function that checks and times it.

#ifndef FUSENORM_BENCH_DRIVER_PROGRAM_H_
#define FUSENORM_BENCH_DRIVER_PROGRAM_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace fusenorm::bench {

// Thrown while setting up a call that the library cannot make. Any other exception is a failure.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Call {
  std::function<void()> run;  // The only thing that is timed.
  // For a library that allocates its output: copies the latest one to where it is checked.
  std::function<void()> collect{};
};

// One way for a library to compute a case. Of its ways, the fastest right one is timed.
struct Way {
  std::string name;
  std::function<Call()> set_up;
};

// A case's operands, and what one library does with them.
class Problem {
 public:
  virtual ~Problem() = default;

  virtual std::vector<Way> Ways(int threads) = 0;
  // So that one answer cannot pass for the next.
  virtual void SpoilOutputs() = 0;
  // Of the outputs against float64, and up to where that counts as right.
  virtual double Error() const = 0;
  virtual double Tolerance() const = 0;
  // Of the tensors that a call reads and writes, each counted once.
  virtual size_t Bytes() const = 0;
};

struct Entry {
  std::string name;  // To which "/t" and the thread count are added.
  std::function<std::unique_ptr<Problem>()> set_up;
  double idle_seconds = 0;  // How long the workers are left without work before each call.
  int least_threads = 1;
};

struct Program {
  std::string (*version)();  // Throws if this build of the library must not be timed.
  std::vector<Entry> entries;
  void (*use_threads)(int) = [](int) {};  // For a library whose thread count is global.
};

// Runs as a Google Benchmark program, with `--threads=1,2` as one more flag. With `--serve`, prints
// a line of JSON about itself, then answers each case name on standard input with one round of
// timings, so that programs.py can make several programs take turns.
int Main(int argc, char** argv, const Program& program);

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_DRIVER_PROGRAM_H_
