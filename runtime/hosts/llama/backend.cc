#include "runtime/hosts/llama/backend.h"

#include <ggml-impl.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <optional>
#include <set>

#include "runtime/hosts/llama/guard.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/plan.h"
#include "runtime/hosts/llama/shares.h"

namespace fusenorm::llama {
namespace {

// A node that has each of ggml's threads call `run` with its index and their count.
class CustomNode {
 public:
  CustomNode(std::function<void(size_t, size_t)> run, std::atomic<bool>& failed)
      : run_(std::move(run)), failed_(failed) {
    const ggml_custom_op_params params{Call, GGML_N_TASKS_MAX, this};
    std::memcpy(tensor_.op_params, &params, sizeof(params));
    tensor_.op = GGML_OP_CUSTOM;
    tensor_.flags = GGML_TENSOR_FLAG_COMPUTE;
    for (int64_t& extent : tensor_.ne) extent = 1;
  }
  CustomNode(const CustomNode&) = delete;
  CustomNode& operator=(const CustomNode&) = delete;

  ggml_tensor* tensor() { return &tensor_; }

 private:
  static void Call(ggml_tensor* /*node*/, int thread, int threads, void* self) {
    auto& node = *static_cast<CustomNode*>(self);
    if (!Guard([&] { node.run_(thread, threads); })) node.failed_ = true;
  }

  ggml_tensor tensor_{};
  std::function<void(size_t, size_t)> run_;
  std::atomic<bool>& failed_;
};

class PlannedBackend final : public Backend {
 public:
  PlannedBackend(ggml_backend_t cpu, ComputeFunction theirs) : cpu_(cpu), theirs_(theirs) {}

  ggml_status Compute(ggml_cgraph* graph) override {
    if (graph->uid == 0 || graph->uid != planned_) {
      planned_ = 0;
      Adopt(plan_.emplace(GraphView(graph), scratch_));
      planned_ = graph->uid;
    }
    if (custom_.empty()) return theirs_(cpu_, graph);
    failed_ = false;
    shares_.Clear();
    ggml_cgraph ours = *graph;
    ours.nodes = nodes_.data();
    ours.n_nodes = static_cast<int>(nodes_.size());
    const ggml_status status = theirs_(cpu_, &ours);
    return failed_ ? GGML_STATUS_FAILED : status;
  }

 private:
  void Adopt(const Plan& plan) {
    nodes_.clear();
    custom_.clear();
    for (const Plan::Item& item : plan.items()) {
      if (item.chain == nullptr) nodes_.push_back(item.ops[0]);
      for (size_t phase = 0; item.chain != nullptr && phase < item.chain->Phases(); ++phase) {
        const auto run = [this, chain = item.chain.get(), phase, node = custom_.size()](
                             size_t thread, size_t threads) {
          const size_t shards = chain->Shards(threads);
          shares_.Take(node, thread, threads, shards,
                       [&](size_t shard) { chain->Run(phase, shard, shards); });
        };
        nodes_.push_back(custom_.emplace_back(run, failed_).tensor());
      }
    }
    if (!verbose_) return;
    const auto [report, is_new] = reports_.insert(plan.Report());
    if (is_new) std::fprintf(stderr, "fusenorm: in a new kind of graph,\n%s", report->c_str());
  }

  ggml_backend_t cpu_;
  ComputeFunction theirs_;
  std::deque<Scratch> scratch_;
  std::optional<Plan> plan_;
  uint64_t planned_ = 0;  // The uid of the plan's graph.
  std::deque<CustomNode> custom_;
  std::vector<ggml_tensor*> nodes_;
  Shares shares_;
  std::atomic<bool> failed_ = false;
  bool verbose_ = Verbose();
  std::set<std::string> reports_;
};

}  // namespace

std::unique_ptr<Backend> Backend::For(ggml_backend_t cpu, ComputeFunction theirs) {
  return std::make_unique<PlannedBackend>(cpu, theirs);
}

}  // namespace fusenorm::llama
