// One graph as ggml's ops and our chains, in rounds, with the rows that are staged between the
// chains.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_

#include <deque>
#include <string>
#include <vector>

#include "runtime/hosts/llama/chains/angles.h"
#include "runtime/hosts/llama/graph_view.h"
#include "runtime/hosts/llama/rounds.h"

namespace fusenorm::llama {

class Plan {
 public:
  // `scratch` is kept from plan to plan, and must outlive this. See InRounds for
  // `has_lone_backend`.
  Plan(GraphView graph, std::deque<Scratch>& scratch, bool has_lone_backend);

  const std::vector<Round>& rounds() const { return rounds_; }
  bool Takes(const Tensor* op) const;
  bool takes_nothing() const;

  // How often it takes each chain of ops, and leaves each op.
  std::string Report() const;

 private:
  const float* AnglesOf(const Tensor* rope);

  std::deque<Item> items_;
  std::deque<Angles> angles_;
  std::vector<Round> rounds_;
  size_t ops_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_PLAN_H_
