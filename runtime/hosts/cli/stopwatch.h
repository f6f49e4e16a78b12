// Wall time since construction.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_STOPWATCH_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_STOPWATCH_H_

#include <chrono>

namespace fusenorm::cli {

class Stopwatch {
 public:
  double Seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_STOPWATCH_H_
