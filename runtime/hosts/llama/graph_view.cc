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
    Node& entry = nodes_[node];
    entry.uses = ggml_node_get_use_count(graph, i);
    for (const ggml_tensor* source : node->src) {
      if (source != nullptr && source->op != GGML_OP_NONE) nodes_[source].readers.push_back(node);
    }
    const bool wanted = (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
    if (!wanted || ggml_op_is_empty(node->op) || ggml_is_empty(node)) continue;
    entry.index = ops_.size();
    ops_.push_back(node);
  }
  claimed_.resize(ops_.size());
}

size_t GraphView::IndexOf(const ggml_tensor* node) const {
  const auto found = nodes_.find(node);
  return found == nodes_.end() ? SIZE_MAX : found->second.index;
}

ggml_tensor* GraphView::Free(const ggml_tensor* node, ggml_op kind) const {
  return node != nullptr && node->op == kind ? op(IndexOf(node)) : nullptr;
}

void GraphView::Claim(const Ops& ops) {
  for (const ggml_tensor* op : ops) claimed_[IndexOf(op)] = true;
}

void GraphView::Sort(Ops& ops) const {
  std::ranges::sort(ops, {}, [this](const ggml_tensor* op) { return IndexOf(op); });
}

bool GraphView::AddReaders(const ggml_tensor* node, Ops& readers) const {
  const auto found = nodes_.find(node);
  // An op in place also writes to a tensor that others may read.
  const bool in_place = node->view_src != nullptr && !ggml_op_is_empty(node->op);
  if (watched_ || found == nodes_.end() || in_place || (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0)
    return false;
  const Node& entry = found->second;
  if (entry.readers.empty() || std::ssize(entry.readers) != entry.uses) return false;
  for (ggml_tensor* reader : entry.readers) {
    if (ggml_is_empty(reader)) continue;
    if (!ggml_op_is_empty(reader->op)) {
      readers.push_back(reader);
    } else if (!AddReaders(reader, readers)) {
      return false;
    }
  }
  return true;
}

Ops GraphView::ReadersOf(const ggml_tensor* node) const {
  Ops readers;
  return AddReaders(node, readers) ? readers : Ops();
}

bool GraphView::IsPrivateTo(const ggml_tensor* node, const Ops& ops) const {
  const Ops readers = ReadersOf(node);
  return !readers.empty() && std::ranges::all_of(readers, [&](ggml_tensor* reader) {
    return std::ranges::count(ops, reader) != 0;
  });
}

bool GraphView::MayReadLate(const ggml_tensor* tensor, const Ops& ops) const {
  for (size_t i = IndexOf(FirstReaderOf(tensor, ops)), last = IndexOf(ops.back()); i < last; ++i) {
    if (Overlap(ops_[i], tensor) && std::ranges::count(ops, ops_[i]) == 0) return false;
  }
  return true;
}

bool GraphView::MayWriteLate(const ggml_tensor* op, const Ops& ops) const {
  const auto meets = [op](const ggml_tensor* other) {
    return other != nullptr && Overlap(other, op);
  };
  for (size_t i = IndexOf(op), last = IndexOf(ops.back()); i < last; ++i) {
    if ((meets(ops_[i]) || std::ranges::any_of(ops_[i]->src, meets)) &&
        std::ranges::count(ops, ops_[i]) == 0)
      return false;
  }
  return true;
}

bool Shows(const ggml_tensor* operand, const ggml_tensor* tensor) {
  while (operand != nullptr && operand != tensor && ggml_op_is_empty(operand->op))
    operand = operand->src[0];
  return operand == tensor;
}

const ggml_tensor* FirstReaderOf(const ggml_tensor* tensor, const Ops& ops) {
  const auto shows = [tensor](const ggml_tensor* operand) { return Shows(operand, tensor); };
  const auto found = std::ranges::find_if(
      ops, [&](const ggml_tensor* op) { return std::ranges::any_of(op->src, shows); });
  return found == ops.end() ? nullptr : *found;
}

const ggml_tensor* BeforeViews(const ggml_tensor* tensor) {
  const ggml_tensor* base = tensor->src[0];
  const bool same = ggml_op_is_empty(tensor->op) && base != nullptr && base->data == tensor->data &&
                    ggml_is_contiguous(base) && ggml_is_contiguous(tensor) &&
                    ggml_nelements(base) == ggml_nelements(tensor);
  return same ? BeforeViews(base) : tensor;
}

bool IsSilu(const ggml_tensor* node) {
  return node != nullptr && node->op == GGML_OP_UNARY &&
         ggml_get_unary_op(node) == GGML_UNARY_OP_SILU && HasOnly(node, 1, 1) && IsDense(node);
}

bool IsConstant(const ggml_tensor* tensor) {
  return Whole(tensor)->op == GGML_OP_NONE && (Whole(tensor)->flags & GGML_TENSOR_FLAG_INPUT) == 0;
}

bool IsSameOrApart(const ggml_tensor* a, const ggml_tensor* b) {
  return !Overlap(a, b) ||
         (a->data == b->data && RowsOf(a).stride == RowsOf(b).stride && ggml_are_same_shape(a, b));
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
  const ggml_tensor* row = node->src[1];
  return IsConstant(row) && IsFloatRows(row) && ggml_is_vector(row) && row->ne[0] == rows->ne[0] &&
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
