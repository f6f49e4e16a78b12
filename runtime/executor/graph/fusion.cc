#include "runtime/executor/graph/fusion.h"

#include "runtime/executor/nodes/residual.h"

namespace fusenorm {

void FuseAddAndNorm(Graph& graph) {
  std::vector<size_t> readers(graph.types.size());
  ++readers[graph.output.id];
  for (const Node& node : graph.nodes) {
    for (const Value& input : node.inputs) ++readers[input.id];
  }

  std::vector<Node*> unfused_add(graph.types.size());  // By the id of its sum.
  for (Node& node : graph.nodes) {
    if (dynamic_cast<const AddOp*>(node.op.get()) != nullptr) {
      unfused_add[node.outputs[0].id] = &node;
    }
    const auto* norm = dynamic_cast<const NormOp*>(node.op.get());
    if (norm == nullptr || norm->form() != NormOp::kAlone) continue;
    const Value sum = node.inputs[0];
    Node* add = unfused_add[sum.id];
    if (add == nullptr || add->outputs[0] != sum) continue;

    // The norm moves up to the add: it reads nothing else, while others may need the sum sooner.
    const bool keep_sum = readers[sum.id] > 1;
    add->op = std::make_unique<NormOp>(
        norm->WithForm(keep_sum ? NormOp::kAfterAddKeeps : NormOp::kAfterAdd));
    add->outputs = node.outputs;
    if (keep_sum) add->outputs.push_back(sum);
    unfused_add[sum.id] = nullptr;
    node.op = nullptr;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace fusenorm
