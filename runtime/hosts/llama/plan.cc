#include "runtime/hosts/llama/plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/hosts/llama/stager.h"

namespace fusenorm::llama {
namespace {

struct Matcher {
  Kind kind;
  Match (*match)(const GraphView&, size_t);
};

// Each is at the index of its last op.
std::vector<Match> MatchAll(GraphView& graph) {
  std::vector<Match> matches(graph.ops().size());
  const auto sweep = [&](std::initializer_list<Matcher> matchers) {
    for (size_t at = 0; at < matches.size(); ++at) {
      for (const Matcher& matcher : matchers) {
        Match match =
            graph.op(at) != nullptr && IsProven(matcher.kind) ? matcher.match(graph, at) : Match();
        if (match.chain == nullptr) continue;
        graph.Claim(match.ops);
        const size_t last = graph.IndexOf(match.ops.back());
        matches[last] = std::move(match);
      }
    }
  };
  sweep({{Kind::kUnfusedAttention, MatchUnfusedAttention},
         {Kind::kConvolution, MatchConvolution},
         {Kind::kDeltaNet, MatchDeltaNet},
         {Kind::kGatedNorm, MatchGatedNorm}});
  sweep({{Kind::kRope, MatchRope},
         {Kind::kNorm, MatchNorm},
         {Kind::kProduct, MatchProduct},
         {Kind::kAttention, MatchAttention},
         {Kind::kWeightedSum, MatchWeightedSum}});
  return matches;
}

}  // namespace

Plan::Plan(GraphView graph, std::deque<Scratch>& scratch, bool has_lone_backend)
    : ops_(graph.ops().size()) {
  std::vector<Match> matches = MatchAll(graph);
  Stager stager(graph, matches, items_);
  for (size_t at = 0; at < matches.size(); ++at) {
    stager.StageFor(graph.ops()[at]);
    Match& match = matches[at];
    if (graph.op(at) != nullptr) match.ops = {graph.op(at)};
    if (match.ops.empty()) continue;
    if (match.chain != nullptr && match.ops.back()->op == Op::kRope)
      match.chain->angles = AnglesOf(match.ops.back());
    stager.Add(std::move(match));
  }
  rounds_ = InRounds(graph, items_, has_lone_backend);
  stager.Place(scratch);
}

// The first op to need them has them computed just before it.
const float* Plan::AnglesOf(const Tensor* rope) {
  for (const Angles& angles : angles_) {
    if (angles.AreThoseOf(rope)) return angles.data();
  }
  Item& item = items_.emplace_back();
  item.ops = {angles_.emplace_back(rope).node()};
  item.is_fence = true;
  return angles_.back().data();
}

bool Plan::Takes(const Tensor* op) const {
  return std::ranges::any_of(items_, [op](const Item& item) {
    return item.chain != nullptr && std::ranges::count(item.ops, op) != 0;
  });
}

bool Plan::takes_nothing() const {
  return std::ranges::none_of(items_, [](const Item& item) { return item.chain != nullptr; });
}

std::string Plan::Report() const {
  std::map<std::string, size_t> counts;
  for (const Item& item : items_) {
    std::string line = item.chain != nullptr ? "took " : "left ";
    for (const Tensor* op : item.ops) {
      line.append(op == item.ops[0] ? "" : " + ").append(ggml.op_desc(op));
      if (op->op != Op::kMulMat && op->op != Op::kMulMatId && op->op != Op::kFlashAttnExt) {
        continue;
      }
      line.append("(")
          .append(ggml.type_name(op->src[op->op == Op::kFlashAttnExt ? 1 : 0]->type))
          .append(")");
    }
    if (item.chain != nullptr && item.chain->staged_result.memory != nullptr) {
      line.append(item.ops.empty() ? "rows to " : " to ")
          .append(fusenorm_type_name(item.chain->staged_result.type, nullptr, nullptr));
    }
    ++counts[line];
  }
  std::string report;
  for (auto entry = counts.rbegin(); entry != counts.rend(); ++entry) {
    report += "fusenorm: " + entry->first + ": " + std::to_string(entry->second) + "\n";
  }
  return report + "fusenorm: " + std::to_string(rounds_.size()) + " barriers for " +
         std::to_string(ops_) + " ops\n";
}

}  // namespace fusenorm::llama
