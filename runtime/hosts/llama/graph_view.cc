#include "runtime/hosts/llama/graph_view.h"

#include <ggml-impl.h>

#include <algorithm>
#include <span>

#include "fusenorm/ggml_nodes.h"

namespace fusenorm::llama {

// The scheduler's splits have a uid, and a whole graph has a size. An eval callback's pieces have
// neither.
GraphView::GraphView(const ggml_cgraph* graph) : watched_(graph->uid == 0 && graph->size == 0) {
  for (int i = 0; i < graph->n_nodes; ++i) {
    ggml_tensor* node = graph->nodes[i];
    readers_[node] = ggml_node_get_use_count(graph, i);
    const bool wanted = (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
    if (wanted && !ggml_op_is_empty(node->op) && !ggml_is_empty(node)) ops_.push_back(node);
  }
}

bool GraphView::IsReadOnlyBy(const ggml_tensor* node, int readers) const {
  const auto found = readers_.find(node);
  // An op in place also writes to a tensor that others may read.
  const bool in_place = node->view_src != nullptr && !ggml_op_is_empty(node->op);
  return !watched_ && found != readers_.end() && found->second == readers && !in_place &&
         (node->flags & GGML_TENSOR_FLAG_OUTPUT) == 0;
}

bool HasOnly(const ggml_tensor* node, size_t sources, size_t settings) {
  const auto absent = [](auto value) { return !value; };
  return std::ranges::all_of(std::span(node->src).subspan(sources), absent) &&
         std::ranges::all_of(std::span(node->op_params).subspan(settings), absent);
}

bool IsFloatRows(const ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 && fusenorm_ggml_stride(tensor) != 0;
}

fusenorm_input RowsOf(const ggml_tensor* tensor) {
  if (tensor == nullptr) return {};
  return {tensor->data, FUSENORM_F32, fusenorm_ggml_stride(tensor)};
}

const ggml_tensor* RowOperand(const ggml_tensor* node, ggml_op op, const ggml_tensor* rows) {
  if (node == nullptr || node->op != op || node->src[0] != rows || !IsFloatRows(node) ||
      !ggml_is_contiguous(node)) {
    return nullptr;
  }
  // A leaf, such as a weight: ggml could give a node's memory to the result.
  const ggml_tensor* row = node->src[1];
  const bool leaf = row->op == GGML_OP_NONE && (row->flags & GGML_TENSOR_FLAG_INPUT) == 0;
  return leaf && IsFloatRows(row) && ggml_is_vector(row) && row->ne[0] == rows->ne[0] &&
                 !Overlap(row, node)
             ? row
             : nullptr;
}

bool Overlap(const ggml_tensor* a, const ggml_tensor* b) {
  const auto begin = [](const ggml_tensor* tensor) {
    return reinterpret_cast<uintptr_t>(tensor->data);
  };
  return begin(a) < begin(b) + ggml_nbytes(b) && begin(b) < begin(a) + ggml_nbytes(a);
}

}  // namespace fusenorm::llama
