// One graph as ggml's ops and our chains, in order, with the rows that are staged between the
// chains.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "runtime/hosts/llama/chains/angles.h"
#include "runtime/hosts/llama/chains/chain.h"
#include "runtime/hosts/llama/graph_view.h"

namespace fusenorm::llama {

class Plan {
 public:
  struct Item {
    std::unique_ptr<Chain> chain;
    std::vector<ggml_tensor*> ops;  // Those that the chain replaces, or else one that ggml runs.
  };

  // `scratch` is kept from plan to plan, and must outlive this.
  Plan(const GraphView& graph, std::deque<Scratch>& scratch);

  const std::vector<Item>& items() const { return items_; }

  // How often it takes each chain of ops, and leaves each op.
  std::string Report() const;

 private:
  const float* AnglesOf(const ggml_tensor* rope);
  void StageInputs(const GraphView& graph, std::deque<Scratch>& scratch);

  std::vector<Item> items_;
  std::deque<Angles> angles_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_
