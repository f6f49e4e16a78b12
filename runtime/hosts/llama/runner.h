// What we keep for one of ggml's CPU backends: the plan of its latest graph, as a graph of rounds
// for it to run.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_RUNNER_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_RUNNER_H_

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/hosts/llama/graph_identity.h"
#include "runtime/hosts/llama/lone_backend.h"
#include "runtime/hosts/llama/plan.h"
#include "runtime/hosts/llama/shares.h"

namespace fusenorm::llama {

class Runner {
 public:
  // `cpu` is not wrapped yet, and `init` makes another such backend.
  Runner(Backend* cpu, LoneBackend::Init* init, bool verbose);

  // Returns ggml's status.
  int Compute(Graph* graph);
  bool Took(const Tensor* op) const { return plan_ && plan_->Takes(op); }

 private:
  // Of a custom op, which has each of ggml's threads call us with its index and their count.
  struct Node {
    Runner* runner;
    const Round* round;
    size_t index;
  };

  void Adopt(const Plan& plan);
  Scratch& WorkspaceOf(size_t thread, size_t threads);
  void Run(const Node& node, size_t thread, size_t threads);

  Shares shares_;
  std::atomic<bool> failed_ = false;
  std::atomic<size_t> workspace_count_ = 0;
  std::mutex mutex_;
  Backend* cpu_;
  int (*theirs_)(Backend*, Graph*);
  std::optional<LoneBackend> lone_;
  std::deque<Scratch> scratch_;
  std::vector<Scratch> workspaces_;  // By thread.
  std::optional<Plan> plan_;
  std::optional<GraphIdentity> planned_;
  std::deque<Node> nodes_;
  OwnContext context_;
  Graph* rounds_ = nullptr;  // Null if the plan takes nothing.
  bool verbose_;
  std::set<std::string> reports_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_RUNNER_H_
