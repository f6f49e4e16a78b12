#include "runtime/hosts/llama/graph_view.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "runtime/hosts/llama/layouts.h"

namespace fusenorm::llama {

// The scheduler's splits have a uid, and a whole graph has a size. An eval callback's pieces have
// neither. Where ggml has no uids, they look like splits.
GraphView::GraphView(Graph* graph)
    : watched_(layouts.has_uid && UidOf(graph) == 0 && ggml.graph_size(graph) == 0) {
  for (Tensor* node : std::span(ggml.graph_nodes(graph), ggml.graph_n_nodes(graph))) {
    Node& entry = nodes_[node];
    entry.uses = UseCountOf(graph, node);
    for (const Tensor* source : node->src) {
      if (source != nullptr && source->op != Op::kNone) nodes_[source].readers.push_back(node);
    }
    const bool wanted = !layouts.has_compute_flag || (node->flags & kComputeFlag) != 0;
    if (!wanted || IsView(node->op) || ggml.is_empty(node)) continue;
    entry.index = ops_.size();
    ops_.push_back(node);
  }
  claimed_.resize(ops_.size());
  if (!layouts.has_uid && ggml.graph_size(graph) == 0 && !ops_.empty()) last_ = ops_.back();
}

size_t GraphView::IndexOf(const Tensor* node) const {
  const auto found = nodes_.find(node);
  return found == nodes_.end() ? SIZE_MAX : found->second.index;
}

Tensor* GraphView::Free(const Tensor* node, Op kind) const {
  return node != nullptr && node->op == kind ? op(IndexOf(node)) : nullptr;
}

void GraphView::Claim(const Ops& ops) {
  for (const Tensor* op : ops) claimed_[IndexOf(op)] = true;
}

void GraphView::Sort(Ops& ops) const {
  std::ranges::sort(ops, {}, [this](const Tensor* op) { return IndexOf(op); });
}

bool GraphView::AddReaders(const Tensor* node, Ops& readers) const {
  const auto found = nodes_.find(node);
  // An op in place also writes to a tensor that others may read.
  const bool in_place = node->view_src != nullptr && !IsView(node->op);
  if (watched_ || found == nodes_.end() || in_place || (node->flags & kOutputFlag) != 0)
    return false;
  const Node& entry = found->second;
  if (entry.readers.empty() || std::ssize(entry.readers) != entry.uses) return false;
  for (Tensor* reader : entry.readers) {
    if (reader == last_) return false;
    if (ggml.is_empty(reader)) continue;
    if (!IsView(reader->op)) {
      readers.push_back(reader);
    } else if (!AddReaders(reader, readers)) {
      return false;
    }
  }
  return true;
}

Ops GraphView::ReadersOf(const Tensor* node) const {
  Ops readers;
  return AddReaders(node, readers) ? readers : Ops();
}

bool GraphView::IsPrivateTo(const Tensor* node, const Ops& ops) const {
  const Ops readers = ReadersOf(node);
  return !readers.empty() && std::ranges::all_of(readers, [&](Tensor* reader) {
    return std::ranges::count(ops, reader) != 0;
  });
}

bool GraphView::MayReadLate(const Tensor* tensor, const Ops& ops) const {
  for (size_t i = IndexOf(FirstReaderOf(tensor, ops)), last = IndexOf(ops.back()); i < last; ++i) {
    if (Overlap(ops_[i], tensor) && std::ranges::count(ops, ops_[i]) == 0) return false;
  }
  return true;
}

bool GraphView::MayWriteLate(const Tensor* op, const Ops& ops) const {
  const auto meets = [op](const Tensor* other) { return other != nullptr && Overlap(other, op); };
  for (size_t i = IndexOf(op), last = IndexOf(ops.back()); i < last; ++i) {
    if ((meets(ops_[i]) || std::ranges::any_of(ops_[i]->src, meets)) &&
        std::ranges::count(ops, ops_[i]) == 0)
      return false;
  }
  return true;
}

bool Shows(const Tensor* operand, const Tensor* tensor) {
  while (operand != nullptr && operand != tensor && IsView(operand->op)) operand = operand->src[0];
  return operand == tensor;
}

const Tensor* FirstReaderOf(const Tensor* tensor, const Ops& ops) {
  const auto shows = [tensor](const Tensor* operand) { return Shows(operand, tensor); };
  const auto found = std::ranges::find_if(
      ops, [&](const Tensor* op) { return std::ranges::any_of(op->src, shows); });
  return found == ops.end() ? nullptr : *found;
}

const Tensor* BeforeViews(const Tensor* tensor) {
  const Tensor* base = tensor->src[0];
  const bool same = IsView(tensor->op) && base != nullptr && base->data == tensor->data &&
                    ggml.is_contiguous(base) && ggml.is_contiguous(tensor) &&
                    ggml.nelements(base) == ggml.nelements(tensor);
  return same ? BeforeViews(base) : tensor;
}

bool IsSilu(const Tensor* node) {
  return node != nullptr && node->op == Op::kUnary &&
         std::string_view(ggml.op_desc(node)) == "SILU" && HasOnly(node, 1, 1) && IsDense(node);
}

bool IsConstant(const Tensor* tensor) {
  const Tensor* whole = Whole(tensor);
  // The scheduler's copy of another backend's node is a leaf too.
  return whole->op == Op::kNone && (whole->flags & kInputFlag) == 0 &&
         (whole->buffer == nullptr ||
          ggml.backend_buffer_get_usage(whole->buffer) != kComputeUsage);
}

bool IsSameOrApart(const Tensor* a, const Tensor* b) {
  return !Overlap(a, b) ||
         (a->data == b->data && RowsOf(a).stride == RowsOf(b).stride && ggml.are_same_shape(a, b));
}

bool HasOnly(const Tensor* node, size_t sources, size_t settings) {
  const auto absent = [](auto value) { return !value; };
  return std::ranges::all_of(std::span(node->src).subspan(sources), absent) &&
         std::ranges::all_of(std::span(node->op_params).subspan(settings), absent);
}

size_t StrideOf(const Tensor* tensor) {
  const size_t row = ggml.row_size(tensor->type, tensor->ne[0]);
  if (tensor->nb[0] != ggml.type_size(tensor->type)) return 0;
  size_t stride = 0, rows = 1;
  for (size_t axis = 1; axis < 4; rows *= tensor->ne[axis++]) {
    if (tensor->ne[axis] == 1) continue;
    if (stride == 0) stride = tensor->nb[axis];
    if (tensor->nb[axis] != rows * stride || stride < row) return 0;
  }
  return stride == 0 ? row : stride;
}

bool IsFloatRows(const Tensor* tensor) { return tensor->type == ggml.f32 && StrideOf(tensor) != 0; }

fusenorm_input RowsOf(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  return {tensor->data, FUSENORM_F32, StrideOf(tensor)};
}

const Tensor* RowOperand(const Tensor* node, Op op, const Tensor* rows) {
  if (node == nullptr || node->op != op || node->src[0] != rows || !IsFloatRows(node) ||
      !ggml.is_contiguous(node)) {
    return nullptr;
  }
  const Tensor* row = node->src[1];
  return IsConstant(row) && IsFloatRows(row) && ggml.is_vector(row) && row->ne[0] == rows->ne[0] &&
                 !Overlap(row, node)
             ? row
             : nullptr;
}

bool Overlap(const Tensor* a, const Tensor* b) {
  const auto begin = [](const Tensor* tensor) { return reinterpret_cast<uintptr_t>(tensor->data); };
  return begin(a) < begin(b) + ggml.nbytes(b) && begin(b) < begin(a) + ggml.nbytes(a);
}

}  // namespace fusenorm::llama
