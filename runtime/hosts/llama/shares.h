// Hands a node's shards to ggml's threads.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_SHARES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_SHARES_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/hosts/llama/rounds.h"

namespace fusenorm::llama {

// Each thread starts on consecutive shards of its own, and then takes what is left of the others'.
// Nodes alternate between two sets of counters, so that each can clear the next one's.
class Shares {
 public:
  // Before a graph.
  void Clear() {
    for (Counters& share : counters_) Clear(share, 0);
  }
  // Each thread, in each node.
  void Enter(size_t node, size_t thread) {
    if (thread < kMostShares) Clear(counters_[thread], (node + 1) % 2);
  }

  // For the node's chain of that index.
  template <class Run>
  void Take(size_t node, size_t chain, size_t thread, size_t threads, size_t shards,
            const Run& run) {
    if (shards <= threads) return thread < shards ? run(thread) : void();
    const size_t shares = std::min(threads, kMostShares);
    for (size_t i = 0; i < shares; ++i) {
      const size_t share = (thread + i) % shares;
      const size_t first = shards * share / shares, count = shards * (share + 1) / shares - first;
      std::atomic<uint32_t>& taken = counters_[share].taken[node % 2][chain];
      for (size_t next = 0; taken.load(std::memory_order_relaxed) < count &&
                            (next = taken.fetch_add(1, std::memory_order_relaxed)) < count;) {
        run(first + next);
      }
    }
  }

 private:
  static constexpr size_t kMostShares = 256;  // Further threads start on the same ones.

  struct alignas(128) Counters {
    std::atomic<uint32_t> taken[2][Round::kMostShared];
  };

  static void Clear(Counters& share, size_t set) {
    for (std::atomic<uint32_t>& taken : share.taken[set]) taken.store(0, std::memory_order_relaxed);
  }

  Counters counters_[kMostShares];
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_SHARES_H_
