#include "runtime/executor/graph/executor.h"

#include <algorithm>
#include <chrono>
#include <string_view>

#include "runtime/executor/graph/memory_plan.h"

namespace fusenorm {
namespace {

// An odd number of cache lines, so that a tile's rows do not compete for one set of the cache.
size_t StrideOf(const ValueType& type) {
  const size_t bytes = type.info().BytesOf(type.cols);
  return type.type == kIndexType ? bytes : RoundUp(bytes, kCacheLineBytes) | kCacheLineBytes;
}

}  // namespace

Executor::Executor(const Graph& graph, size_t max_tokens, size_t context, bool profile)
    : graph_(graph), context_(context), nodes_(graph.nodes.size()) {
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (node.op->MixesTokens()) tail_ = i + 1;
    operands_.resize(std::max(operands_.size(), node.inputs.size() + node.outputs.size()));
  }
  PlanArena(max_tokens);
  PlanCache();
  if (profile) PlanProfile();
}

void Executor::PlanArena(size_t max_tokens) {
  // Each value's lifetime, then each node's scratch. The output is the caller's memory.
  std::vector<Lifetime> lifetimes(graph_.types.size());
  const auto define = [&](const Value& value, size_t node) {
    const size_t rows = value.id == graph_.output.id ? 0 : max_tokens;
    lifetimes[value.id] = {rows * StrideOf(graph_.types[value.id]), node, node};
  };
  for (const auto& [feed, value] : graph_.feeds) define(value, 0);
  for (size_t i = 0; i < graph_.nodes.size(); ++i) {
    const Node& node = graph_.nodes[i];
    for (const Value& input : node.inputs) lifetimes[input.id].last = i;
    for (const Value& output : node.outputs) define(output, i);
    lifetimes.push_back({node.op->ScratchBytes(context_), i, i});
  }

  const MemoryPlan plan = PlanMemory(lifetimes);
  arena_ = Pages(plan.bytes, Pages::kHuge, "a session's activations; try a shorter context");
  auto offset = plan.offsets.begin();
  values_.resize(graph_.types.size());
  for (std::byte*& value : values_) value = arena_.data() + *offset++;
  for (NodeState& node : nodes_) node.scratch = arena_.data() + *offset++;
}

void Executor::PlanCache() {
  const auto bytes_of = [&](const Node& node) {
    return RoundUp(node.op->CacheBytes(context_), kCacheLineBytes);
  };
  size_t bytes = 0;
  for (const Node& node : graph_.nodes) bytes += bytes_of(node);
  cache_ = Pages(bytes, Pages::kSmall, "the KV cache; try a shorter context");
  std::byte* next = cache_.data();
  for (size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i].cache = next;
    next += bytes_of(graph_.nodes[i]);
  }
}

void Executor::PlanProfile() {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const Op& op = *graph_.nodes[i].op;
    size_t& entry = nodes_[i].profile_entry;
    while (entry < profile_.size() && std::string_view(profile_[entry].op) != op.name()) ++entry;
    if (entry == profile_.size()) profile_.push_back({op.name(), op.IsNorm() ? 1 : 0, 0, 0});
  }
}

void Executor::ResetProfile() {
  for (fusenorm_op_time& time : profile_) time = {time.op, time.is_norm, 0, 0};
}

Tensor Executor::TensorOf(const Value& value) const {
  const ValueType& whole = graph_.types[value.id];
  return {values_[value.id] + whole.info().BytesOf(value.first_col), whole.type, value.cols,
          StrideOf(whole)};
}

void Executor::Run(const Pass& pass, Pool* pool) {
  using Clock = std::chrono::steady_clock;
  const size_t end = pass.wanted == 0 ? tail_ : nodes_.size();
  for (size_t i = 0; i < end; ++i) {
    const Node& node = graph_.nodes[i];
    const size_t tokens = i < tail_ ? pass.tokens : pass.wanted;
    const auto bind = [&](const Value& value) -> Tensor {
      if (value.id == graph_.output.id) {
        return {pass.output + value.first_col, FUSENORM_F32, value.cols,
                graph_.output.cols * sizeof(float)};
      }
      return TensorOf(value).From(pass.tokens - tokens);
    };
    const std::span inputs(operands_.data(), node.inputs.size());
    const std::span outputs(operands_.data() + inputs.size(), node.outputs.size());
    std::transform(node.inputs.begin(), node.inputs.end(), inputs.begin(), bind);
    std::transform(node.outputs.begin(), node.outputs.end(), outputs.begin(), bind);

    const Clock::time_point start = profile_.empty() ? Clock::time_point() : Clock::now();
    node.op->Run({inputs, outputs, tokens, pass.lengths, pass.position, context_, nodes_[i].scratch,
                  nodes_[i].cache, pool, pass.unpadded,
                  tokens == 1 ? &nodes_[i].lone_row : nullptr});
    if (profile_.empty()) continue;
    fusenorm_op_time& time = profile_[nodes_[i].profile_entry];
    time.seconds += std::chrono::duration<double>(Clock::now() - start).count();
    ++time.calls;
  }
}

}  // namespace fusenorm
