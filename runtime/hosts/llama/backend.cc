#include "runtime/hosts/llama/backend.h"

#include <ggml-impl.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>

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

// A second of ggml's CPU backends, through which one thread has it compute small ops.
class LoneGgml {
 public:
  LoneGgml(ggml_backend_dev_t cpu, Backend::InitFunction init) {
    const auto find = [cpu](const char* name) {
      return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), name);
    };
    const auto set_threads =
        reinterpret_cast<ggml_backend_set_n_threads_t>(find("ggml_backend_set_n_threads"));
    const auto is_numa = reinterpret_cast<bool (*)()>(find("ggml_backend_cpu_is_numa"));
    // With --numa, the end of a graph would free the thread from its node.
    if (set_threads == nullptr || is_numa == nullptr || is_numa()) return;
    backend_.reset(init(cpu, nullptr));
    if (backend_ != nullptr) set_threads(backend_.get(), 1);
  }

  bool exists() const { return backend_ != nullptr; }

  void Compute(ggml_cgraph graph, Ops& ops) const {
    if (ops.empty()) return;
    graph.nodes = ops.data();
    graph.n_nodes = static_cast<int>(ops.size());
    if (ggml_backend_graph_compute(backend_.get(), &graph) != GGML_STATUS_SUCCESS)
      throw std::runtime_error("ggml failed on a small op");
    ops.clear();
  }

 private:
  std::unique_ptr<ggml_backend, void (*)(ggml_backend_t)> backend_{nullptr, ggml_backend_free};
};

class PlannedBackend final : public Backend {
 public:
  PlannedBackend(ggml_backend_t cpu, ComputeFunction theirs, InitFunction init)
      : cpu_(cpu), theirs_(theirs), lone_(ggml_backend_get_device(cpu), init) {}

  ggml_status Compute(ggml_cgraph* graph) override {
    if (graph->uid == 0 || graph->uid != planned_) {
      planned_ = 0;
      Adopt(plan_.emplace(GraphView(graph), scratch_, lone_.exists()));
      planned_ = graph->uid;
    }
    if (custom_.empty()) return theirs_(cpu_, graph);
    failed_ = false;
    shares_.Clear();
    graph_ = *graph;
    graph_.nodes = nodes_.data();
    graph_.n_nodes = static_cast<int>(nodes_.size());
    const ggml_status status = theirs_(cpu_, &graph_);
    return failed_ ? GGML_STATUS_FAILED : status;
  }

 private:
  void Adopt(const Plan& plan) {
    nodes_.clear();
    custom_.clear();
    for (const Round& round : plan.rounds()) {
      if (plan.takes_nothing()) break;
      const auto run = [this, &round, node = custom_.size()](size_t thread, size_t threads) {
        Run(round, node, thread, threads);
      };
      nodes_.push_back(round.theirs != nullptr ? round.theirs
                                               : custom_.emplace_back(run, failed_).tensor());
    }
    if (!verbose_) return;
    const auto [report, is_new] = reports_.insert(plan.Report());
    if (is_new) std::fprintf(stderr, "fusenorm: in a new kind of graph,\n%s", report->c_str());
  }

  void Run(const Round& round, size_t node, size_t thread, size_t threads) {
    shares_.Enter(node, thread);
    if (failed_.load(std::memory_order_relaxed)) return;
    if (thread == 0) RunAlone(round.alone);
    for (size_t i = 0; i < round.shared.size(); ++i) {
      const Round::Phase phase = round.shared[i];
      const size_t shards = phase.chain->Shards(threads);
      shares_.Take(node, i, thread, threads, shards,
                   [&](size_t shard) { phase.chain->Run(phase.index, shard, shards); });
    }
  }

  void RunAlone(const std::vector<const Item*>& items) {
    waiting_.clear();
    for (const Item* item : items) {
      if (item->chain == nullptr) {
        waiting_.push_back(item->ops[0]);
      } else {
        lone_.Compute(graph_, waiting_);
        item->chain->Run(0, 0, 1);
      }
    }
    lone_.Compute(graph_, waiting_);
  }

  ggml_backend_t cpu_;
  ComputeFunction theirs_;
  LoneGgml lone_;
  std::deque<Scratch> scratch_;
  std::optional<Plan> plan_;
  uint64_t planned_ = 0;  // The uid of the plan's graph.
  std::deque<CustomNode> custom_;
  Ops nodes_;
  ggml_cgraph graph_{};
  Shares shares_;
  Ops waiting_;  // For lone_.
  alignas(128) std::atomic<bool> failed_ = false;
  bool verbose_ = Verbose();
  std::set<std::string> reports_;
};

}  // namespace

std::unique_ptr<Backend> Backend::For(ggml_backend_t cpu, ComputeFunction theirs,
                                      InitFunction init) {
  return std::make_unique<PlannedBackend>(cpu, theirs, init);
}

}  // namespace fusenorm::llama
