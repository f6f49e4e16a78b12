#include "runtime/hosts/llama/backend.h"

#include <ggml-backend-impl.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <optional>
#include <set>

#include "runtime/hosts/llama/guard.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/plan.h"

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

// Each thread starts on consecutive shards of its own, and then takes what is left of the others'.
// Nodes alternate between two sets of counters, so that each can clear the next one's.
class Shares {
 public:
  void Clear() {
    for (Counters& thread : counters_) thread.taken[0] = thread.taken[1] = 0;
  }

  template <class Run>
  void Take(size_t node, size_t thread, size_t threads, size_t shards, const Run& run) {
    counters_[thread].taken[(node + 1) % 2].store(0, std::memory_order_relaxed);
    if (shards <= threads) return thread < shards ? run(thread) : void();
    for (size_t i = 0; i < threads; ++i) {
      const size_t owner = (thread + i) % threads;
      const size_t first = shards * owner / threads, count = shards * (owner + 1) / threads - first;
      std::atomic<size_t>& taken = counters_[owner].taken[node % 2];
      for (size_t next = 0; taken.load(std::memory_order_relaxed) < count &&
                            (next = taken.fetch_add(1, std::memory_order_relaxed)) < count;) {
        run(first + next);
      }
    }
  }

 private:
  struct alignas(128) Counters {
    std::atomic<size_t> taken[2];
  };
  Counters counters_[GGML_MAX_N_THREADS];
};

class Backend : public ggml_backend {
 public:
  // The CPU's functions that take a backend find its own guid and context here.
  explicit Backend(ggml_backend_t cpu)
      : ggml_backend{cpu->guid, {}, cpu->device, cpu->context}, cpu_(cpu) {
    iface.get_name = [](ggml_backend_t) { return "fusenorm"; };
    iface.free = [](ggml_backend_t self) { delete static_cast<Backend*>(self); };
    iface.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
      ggml_status status = GGML_STATUS_FAILED;
      Guard([&] { status = static_cast<Backend*>(self)->Compute(graph); });
      return status;
    };
  }
  ~Backend() { ggml_backend_free(cpu_); }
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

 private:
  ggml_status Compute(ggml_cgraph* graph) {
    failed_ = false;
    if (graph->uid == 0 || graph->uid != planned_) {
      planned_ = 0;
      const GraphView view(graph);
      const auto lock = LockWeights();
      if (const ggml_status status = Pack(graph, WeightsToPack(view));
          status != GGML_STATUS_SUCCESS)
        return status;
      Adopt(plan_.emplace(view, scratch_));
      planned_ = graph->uid;
    }
    shares_.Clear();
    return Run(graph, nodes_);
  }

  ggml_status Run(const ggml_cgraph* like, std::vector<ggml_tensor*>& nodes) {
    if (nodes.empty()) return GGML_STATUS_SUCCESS;
    ggml_cgraph graph = *like;
    graph.nodes = nodes.data();
    graph.n_nodes = static_cast<int>(nodes.size());
    const ggml_status status = ggml_backend_graph_compute(cpu_, &graph);
    return failed_ ? GGML_STATUS_FAILED : status;
  }

  // One node, which an abort cannot cut short.
  ggml_status Pack(const ggml_cgraph* like, const std::vector<Weights*>& all) {
    if (all.empty()) return GGML_STATUS_SUCCESS;
    CustomNode node(
        [&](size_t thread, size_t threads) {
          for (const Weights* weights : all) weights->Rearrange(Weights::kPacked, thread, threads);
        },
        failed_);
    std::vector<ggml_tensor*> nodes = {node.tensor()};
    const ggml_status status = Run(like, nodes);
    for (Weights* weights : all) weights->layout = Weights::kPacked;
    return status;
  }

  void Adopt(const Plan& plan) {
    nodes_.clear();
    custom_.clear();
    for (const Plan::Item& item : plan.items()) {
      if (item.step == nullptr) nodes_.push_back(item.ops[0]);
      for (size_t stage = 0; item.step != nullptr && stage < item.step->Stages(); ++stage) {
        const auto run = [this, step = item.step.get(), stage, node = custom_.size()](
                             size_t thread, size_t threads) {
          const size_t shards = step->Shards(threads);
          shares_.Take(node, thread, threads, shards,
                       [&](size_t shard) { step->Run(stage, shard, shards); });
        };
        nodes_.push_back(custom_.emplace_back(run, failed_).tensor());
      }
    }
    if (!verbose_) return;
    const auto [report, is_new] = reports_.insert(plan.Report());
    if (is_new) std::fprintf(stderr, "fusenorm: in a new kind of graph,\n%s", report->c_str());
  }

  ggml_backend_t cpu_;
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

ggml_backend_t CreateBackend() {
  ggml_backend_t cpu = ggml_backend_dev_init(CpuDevice(), nullptr);
  ggml_backend_t backend = nullptr;
  if (cpu != nullptr && !Guard([&] { backend = new Backend(cpu); })) ggml_backend_free(cpu);
  return backend;
}

}  // namespace fusenorm::llama
