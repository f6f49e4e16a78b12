// Runs a graph in memory of its own: one arena for the values, and the ops' caches.

#ifndef FUSENORM_RUNTIME_EXECUTOR_GRAPH_EXECUTOR_H_
#define FUSENORM_RUNTIME_EXECUTOR_GRAPH_EXECUTOR_H_

#include <cstddef>
#include <span>
#include <vector>

#include "fusenorm/model.h"
#include "runtime/executor/graph/graph.h"
#include "runtime/system/pages.h"

namespace fusenorm {

// One run of the graph, over tokens whose feeds have been written.
struct Pass {
  size_t tokens;
  std::span<const size_t> lengths;   // As in OpCall.
  size_t position;                   // As in OpCall.
  size_t wanted;                     // How many of the last tokens need their output.
  float* output;                     // [wanted, the graph's output cols], dense.
  const size_t* unpadded = nullptr;  // As in OpCall.
};

class Executor {
 public:
  // For passes of up to `max_tokens`, within sequences of up to `context`. The graph must outlive
  // this, and its output must come after its last op that mixes tokens.
  Executor(const Graph& graph, size_t max_tokens, size_t context, bool profile);

  // Where a value is, so that a feed can be written.
  Tensor TensorOf(const Value& value) const;
  // Allocates nothing.
  void Run(const Pass& pass, Pool* pool);

  size_t arena_bytes() const { return arena_.bytes(); }
  size_t cache_bytes() const { return cache_.bytes(); }
  std::span<const fusenorm_op_time> profile() const { return profile_; }
  void ResetProfile();

 private:
  struct NodeState {
    std::byte* scratch = nullptr;
    std::byte* cache = nullptr;
    size_t profile_entry = 0;
    std::optional<PreparedNorm> lone_row;
  };

  void PlanArena(size_t max_tokens);
  void PlanCache();
  void PlanProfile();

  const Graph& graph_;
  size_t context_;
  size_t tail_ = 0;  // From this node on, rows are independent, and unwanted ones are skipped.
  Pages arena_;
  Pages cache_;
  std::vector<std::byte*> values_;  // By id.
  std::vector<NodeState> nodes_;
  std::vector<Tensor> operands_;  // Of the node that is running.
  std::vector<fusenorm_op_time> profile_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_GRAPH_EXECUTOR_H_
