#include "runtime/executor/graph/fusion.h"

#include "runtime/executor/nodes/add.h"
#include "runtime/executor/nodes/norm.h"
#include "runtime/executor/nodes/quantize.h"
#include "runtime/executor/nodes/rope.h"

namespace fusenorm {
namespace {

// Who writes and who reads each value, as the graph was before the current rule.
class Uses {
 public:
  explicit Uses(Graph& graph)
      : graph_(graph), producers_(graph.types.size()), readers_(graph.types.size()) {
    ++readers_[graph.output.id];
    for (Node& node : graph.nodes) {
      for (const Value& input : node.inputs) ++readers_[input.id];
      producers_[node.outputs[0].id] = &node;
    }
  }

  // The node whose first output is exactly this, and no wider, or null.
  Node* Producer(const Value& value) const {
    Node* node = producers_[value.id];
    return node != nullptr && node->outputs[0] == value ? node : nullptr;
  }

  size_t Readers(const Value& value) const { return readers_[value.id]; }
  bool IsQuantized(const Value& value) const {
    return graph_.types[value.id].type == FUSENORM_Q8_0;
  }

 private:
  const Graph& graph_;
  std::vector<Node*> producers_;
  std::vector<size_t> readers_;
};

// The node's op if it is of that type, or null.
template <class OpType>
const OpType* As(const Node* node) {
  return node == nullptr ? nullptr : dynamic_cast<const OpType*>(node->op.get());
}

// An add and the first norm of its whole sum. The node also outputs the sum if others read it.
void AddThenNorm(Node& node, const Uses& uses) {
  const auto* norm = As<NormOp>(&node);
  if (norm == nullptr || norm->form() != NormOp::kAlone) return;
  const Value sum = node.inputs[0];
  Node* add = uses.Producer(sum);
  if (As<AddOp>(add) == nullptr) return;

  // The norm moves up to the add: it reads nothing else, while others may need the sum sooner.
  const bool keep_sum = uses.Readers(sum) > 1;
  add->op = std::make_unique<NormOp>(
      norm->WithForm(keep_sum ? NormOp::kAfterAddKeeps : NormOp::kAfterAdd));
  add->outputs = node.outputs;
  if (keep_sum) add->outputs.push_back(sum);
  node.op = nullptr;
}

// A norm that only the node reads, as its input `index`, moves into the node.
template <class OpType>
void TakeNorm(Node& node, size_t index, const Uses& uses) {
  const auto* op = As<OpType>(&node);
  if (op == nullptr || index >= node.inputs.size()) return;
  Node* producer = uses.Producer(node.inputs[index]);
  const auto* norm = As<NormOp>(producer);
  if (norm == nullptr || uses.Readers(node.inputs[index]) != 1 || !op->CanTake(*norm)) return;
  node.op = std::make_unique<OpType>(op->After(*norm));
  node.inputs[index] = producer->inputs[0];
  producer->op = nullptr;
}

void NormThenAddNorm(Node& node, const Uses& uses) { TakeNorm<NormOp>(node, 1, uses); }
void NormThenRope(Node& node, const Uses& uses) { TakeNorm<RopeOp>(node, 0, uses); }

// An op writes Q8_0 itself. If others read its floats, as after BERT's norms, a norm writes both.
void AnyThenQuantize(Node& node, const Uses& uses) {
  if (As<QuantizeOp>(&node) == nullptr) return;
  Node* producer = uses.Producer(node.inputs[0]);
  if (producer == nullptr || !producer->op->CanQuantize()) return;
  if (uses.Readers(node.inputs[0]) == 1) {
    producer->outputs[0] = node.outputs[0];
  } else if (As<NormOp>(producer) != nullptr && !uses.IsQuantized(producer->outputs.back())) {
    producer->outputs.push_back(node.outputs[0]);
  } else {
    return;
  }
  node.op = nullptr;
}

// A rule is shown each node in order, as the last of a pattern. It removes a node by taking its op.
using Rule = void (*)(Node& node, const Uses& uses);
constexpr Rule kRules[] = {AddThenNorm, NormThenAddNorm, NormThenRope, AnyThenQuantize};

}  // namespace

void Fuse(Graph& graph) {
  for (const Rule rule : kRules) {
    const Uses uses(graph);
    for (Node& node : graph.nodes) rule(node, uses);
    std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
  }
}

}  // namespace fusenorm
