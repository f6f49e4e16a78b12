// What the chains ask of ggml's graph and tensors.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "fusenorm/fusenorm.h"
#include "runtime/hosts/llama/abi.h"
#include "runtime/hosts/llama/kinds.h"

namespace fusenorm::llama {

using Ops = std::vector<Tensor*>;

class GraphView {
 public:
  explicit GraphView(Graph* graph);

  // The nodes that compute something, in order: no views, and nothing empty.
  const Ops& ops() const { return ops_; }
  Ops OpsFrom(size_t first, size_t end) const { return {ops_.data() + first, ops_.data() + end}; }
  // Null past the end, and for an op that a chain has claimed.
  Tensor* op(size_t index) const {
    return index < ops_.size() && !claimed_[index] ? ops_[index] : nullptr;
  }
  // Its place among the ops, or else one past any.
  size_t IndexOf(const Tensor* node) const;
  // The node, if it is an op of that kind here that no chain has claimed.
  Tensor* Free(const Tensor* node, Op kind) const;
  void Claim(const Ops& ops);
  void Sort(Ops& ops) const;

  // The ops that read it, directly or through views, once for each operand. There are none if
  // anything else might: the host, or another part of the graph.
  Ops ReadersOf(const Tensor* node) const;
  // Only if one of these holds may a node go unwritten.
  bool IsReadOnlyBy(const Tensor* node, size_t readers) const {
    return ReadersOf(node).size() == readers;
  }
  bool IsPrivateTo(const Tensor* node, const Ops& ops) const;

  // A chain runs in the place of its last op. These take its ops in order, and tell whether it may
  // put off until then the reading of a tensor, or the writing of one of its ops.
  bool MayReadLate(const Tensor* tensor, const Ops& ops) const;
  bool MayWriteLate(const Tensor* op, const Ops& ops) const;

 private:
  struct Node {
    size_t index = SIZE_MAX;
    int uses = -1;  // In the whole graph, of which this may be a part.
    std::vector<Tensor*> readers;
  };

  bool AddReaders(const Tensor* node, Ops& readers) const;

  Ops ops_;
  std::vector<bool> claimed_;
  std::unordered_map<const Tensor*, Node> nodes_;
  bool watched_;  // The host takes the graph piece by piece, and may look at any value on the way.
  const Tensor* last_ =
      nullptr;  // If it may be such a piece: the op whose sources the host may look at.
};

// Whether `operand` is the tensor, or a view of it.
bool Shows(const Tensor* operand, const Tensor* tensor);
// The first of `ops` with an operand that shows it.
const Tensor* FirstReaderOf(const Tensor* tensor, const Ops& ops);
// What `tensor` is a view of, if it has all the same values in the same places, or else itself.
const Tensor* BeforeViews(const Tensor* tensor);

// Whether a node has no sources and no settings past those that a chain reads. A later ggml may
// give an op more, and the op is then ggml's.
bool HasOnly(const Tensor* node, size_t sources, size_t settings);

// The tensor beneath a view, or else itself.
inline const Tensor* Whole(const Tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

// The bytes from row to row, or 0 unless the rows are dense and evenly spaced.
size_t StrideOf(const Tensor* tensor);
// Float32 with dense rows that are evenly spaced.
bool IsFloatRows(const Tensor* tensor);
fusenorm_input RowsOf(const Tensor* tensor);

// The operand of an add or a multiplication of `rows` by one float32 row, or null if it is not
// that.
const Tensor* RowOperand(const Tensor* node, Op op, const Tensor* rows);

bool Overlap(const Tensor* a, const Tensor* b);
// Of rows of float32: whether a call can read one as it writes the other.
bool IsSameOrApart(const Tensor* a, const Tensor* b);
// Of float32, with no gaps.
inline bool IsDense(const Tensor* tensor) {
  return tensor->type == ggml.f32 && ggml.is_contiguous(tensor);
}
// It may be null.
bool IsSilu(const Tensor* node);
// In bytes.
inline ptrdiff_t OffsetIn(const Tensor* view, const Tensor* base) {
  return static_cast<const char*>(view->data) - static_cast<const char*>(base->data);
}
// Such as a weight. ggml could give the memory of a node, or of an input, to a later result.
bool IsConstant(const Tensor* tensor);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_
