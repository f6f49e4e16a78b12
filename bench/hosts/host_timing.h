// Times alternatives against each other, for the programs in this folder.

#ifndef FUSENORM_BENCH_HOSTS_HOST_TIMING_H_
#define FUSENORM_BENCH_HOSTS_HOST_TIMING_H_

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace fusenorm::bench {

// Each one's median, in microseconds. They take turns, so that the machine's drift affects all.
inline std::vector<double> MedianMicros(const std::vector<std::function<void()>>& alternatives,
                                        int rounds) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::vector<double>> times(alternatives.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < alternatives.size(); ++i) {
      const auto start = Clock::now();
      alternatives[i]();
      times[i].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each[each.size() / 2]);
  }
  return medians;
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_HOSTS_HOST_TIMING_H_
