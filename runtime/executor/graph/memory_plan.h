// The memory planner: from sizes and lifetimes to offsets in one arena.

#ifndef FUSENORM_RUNTIME_EXECUTOR_GRAPH_MEMORY_PLAN_H_
#define FUSENORM_RUNTIME_EXECUTOR_GRAPH_MEMORY_PLAN_H_

#include <cstddef>
#include <span>
#include <vector>

namespace fusenorm {

// Memory that is in use from node `first` to node `last`, both included.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct MemoryPlan {
  std::vector<size_t> offsets;  // One for each lifetime, aligned to a cache line.
  size_t bytes = 0;
};

// Lifetimes that share a node share no byte.
MemoryPlan PlanMemory(std::span<const Lifetime> lifetimes);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_GRAPH_MEMORY_PLAN_H_
