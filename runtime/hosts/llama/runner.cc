#include "runtime/hosts/llama/runner.h"

#include <cstdio>

#include "runtime/hosts/llama/guard.h"

namespace fusenorm::llama {

Runner::Runner(Backend* cpu, LoneBackend::Init* init, bool verbose)
    : cpu_(cpu), theirs_(layouts.compute.In(cpu)), verbose_(verbose) {
  // With --numa, the end of a lone backend's graph would free the thread from its node.
  const auto is_numa = CpuFunction<bool()>("ggml_backend_cpu_is_numa");
  if (is_numa != nullptr && !is_numa()) lone_.emplace(init);
}

int Runner::Compute(Graph* graph) {
  if (!planned_ || !planned_->Is(graph)) {
    planned_.reset();
    Adopt(plan_.emplace(GraphView(graph), scratch_, lone_.has_value()));
    planned_.emplace(graph);
  }
  if (rounds_ == nullptr) return theirs_(cpu_, graph);
  failed_ = false;
  shares_.Clear();
  const int status = theirs_(cpu_, rounds_);
  return failed_ ? kFailed : status;
}

void Runner::Adopt(const Plan& plan) {
  if (verbose_) {
    const auto [report, is_new] = reports_.insert(plan.Report());
    if (is_new) std::fprintf(stderr, "fusenorm: in a new kind of graph,\n%s", report->c_str());
  }
  rounds_ = nullptr;
  if (plan.takes_nothing()) return;
  const size_t count = plan.rounds().size();
  constexpr size_t kDataBytes = 64;  // Of a custom op's one value, with its padding.
  context_ = NewContext(ggml.graph_overhead_custom(count, false) +
                        count * (ggml.tensor_overhead() + kDataBytes));
  rounds_ = ggml.new_graph_custom(context_.get(), count, false);
  nodes_.clear();
  const CustomFunction call = [](Tensor* /*op*/, int thread, int threads, void* data) {
    const Node& node = *static_cast<const Node*>(data);
    if (!Guard([&] { node.runner->Run(node, thread, threads); })) node.runner->failed_ = true;
  };
  for (const Round& round : plan.rounds()) {
    Tensor* op = round.theirs;
    if (op == nullptr) {
      nodes_.push_back({this, &round, nodes_.size()});
      op = ggml.custom_4d(context_.get(), ggml.f32, 1, 1, 1, 1, nullptr, 0, call, kAllThreads,
                          &nodes_.back());
      if (layouts.has_compute_flag) op->flags |= kComputeFlag;
    }
    ggml.graph_add_node(rounds_, op);
  }
}

// Only a graph's threads know how many they are. With more than before, the first to come here adds
// workspaces, before any of them has taken one.
Scratch& Runner::WorkspaceOf(size_t thread, size_t threads) {
  if (workspace_count_.load(std::memory_order_acquire) < threads) {
    const std::lock_guard lock(mutex_);
    if (workspaces_.size() < threads) workspaces_.resize(threads);
    workspace_count_.store(threads, std::memory_order_release);
  }
  return workspaces_[thread];
}

void Runner::Run(const Node& node, size_t thread, size_t threads) {
  shares_.Enter(node.index, thread);
  if (failed_.load(std::memory_order_relaxed)) return;
  thread_workspace = &WorkspaceOf(thread, threads);
  if (thread == 0) {
    for (const Item* item : node.round->alone) {
      if (lone_) item->chain == nullptr ? lone_->Add(item->ops[0]) : lone_->Finish();
      if (item->chain != nullptr) item->chain->Run(0, 0, 1);
    }
    if (lone_) lone_->Finish();
  }
  for (size_t i = 0; i < node.round->shared.size(); ++i) {
    const Round::Phase phase = node.round->shared[i];
    const size_t shards = phase.chain->Shards(threads);
    shares_.Take(node.index, i, thread, threads, shards,
                 [&](size_t shard) { phase.chain->Run(phase.index, shard, shards); });
  }
}

}  // namespace fusenorm::llama
