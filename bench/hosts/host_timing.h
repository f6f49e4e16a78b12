// Times a case's variants against each other, for the programs in this folder.

#ifndef FUSENORM_BENCH_HOSTS_HOST_TIMING_H_
#define FUSENORM_BENCH_HOSTS_HOST_TIMING_H_

#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace fusenorm::bench {

using Variants = std::vector<std::pair<std::string, std::function<void()>>>;

// Returns the line that suite.py reads. The turns are taken here and not under the driver, since
// threads and ranks would go to sleep between two of its requests.
inline std::string TimeInTurns(const std::string& name, const Variants& variants, int rounds) {
  using Clock = std::chrono::steady_clock;
  nlohmann::ordered_json line = {{"case", name}};
  for (int round = 0; round < rounds; ++round) {
    for (const auto& [variant, call] : variants) {
      const auto start = Clock::now();
      call();
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      line["seconds"][variant].push_back(elapsed.count());
    }
  }
  return line.dump();
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_HOSTS_HOST_TIMING_H_
