// ggml's threads wait for each other after every node. A round is all that can run between two such
// barriers: work that does not depend on the rest of it, and small ops that one thread does in
// turn.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_ROUNDS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_ROUNDS_H_

#include <deque>
#include <memory>
#include <vector>

#include "runtime/hosts/llama/chains/chain.h"

namespace fusenorm::llama {

struct Item {
  std::unique_ptr<Chain> chain;
  Ops ops;                          // Those that the chain replaces, or else one that ggml runs.
  std::vector<const Item*> awaits;  // Those that stage its sources.
  bool is_fence = false;            // Nothing may pass it.

  size_t first_round = 0;
  size_t last_round = 0;
};

struct Round {
  static constexpr size_t kMostShared = 8;

  struct Phase {
    const Chain* chain;
    size_t index;
  };
  std::vector<const Item*> alone;  // For one thread, in order.
  std::vector<Phase> shared;       // For all the threads.
  Tensor* theirs = nullptr;        // Or else an op that ggml runs on all of them.
};

// Puts each item in the earliest round that keeps the order of every read and write, and notes that
// in the item. `has_lone_backend` is whether one thread can have ggml compute an op.
std::vector<Round> InRounds(const GraphView& graph, std::deque<Item>& items, bool has_lone_backend);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_ROUNDS_H_
