// One graph as ggml's ops and our steps, in order, with the Q8_0 rows that pass between the steps.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "runtime/hosts/llama/angles.h"
#include "runtime/hosts/llama/graph_view.h"
#include "runtime/hosts/llama/steps.h"
#include "runtime/hosts/llama/weights.h"

namespace fusenorm::llama {

// Of the weights that the graph is the first to read: leaves plain those that an op of ggml's
// reads, and returns the others, to be packed. Hold LockWeights.
std::vector<Weights*> WeightsToPack(const GraphView& graph);

class Plan {
 public:
  struct Item {
    std::unique_ptr<Step> step;
    std::vector<ggml_tensor*> ops;  // Those that the step replaces, or else one that ggml runs.
  };

  // `scratch` is kept from plan to plan, and must outlive this. Hold LockWeights.
  Plan(const GraphView& graph, std::deque<Scratch>& scratch);

  const std::vector<Item>& items() const { return items_; }

  // How often it takes each chain of ops, and leaves each op.
  std::string Report() const;

 private:
  ggml_tensor* WithPlainSources(ggml_tensor* op);
  const float* AnglesOf(const ggml_tensor* rope);
  void PassQuantized(const GraphView& graph, std::deque<Scratch>& scratch);

  std::vector<Item> items_;
  std::deque<ggml_tensor> copies_;
  std::deque<Angles> angles_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_
