// What the chains ask of ggml's graph and tensors.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_

#include <ggml.h>

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "fusenorm/fusenorm.h"

namespace fusenorm::llama {

using Ops = std::vector<ggml_tensor*>;

class GraphView {
 public:
  explicit GraphView(const ggml_cgraph* graph);

  // The nodes that compute something, in order: no views, and nothing empty.
  const Ops& ops() const { return ops_; }
  Ops OpsFrom(size_t first, size_t end) const { return {ops_.data() + first, ops_.data() + end}; }
  // Null past the end, and for an op that a chain has claimed.
  ggml_tensor* op(size_t index) const {
    return index < ops_.size() && !claimed_[index] ? ops_[index] : nullptr;
  }
  // Its place among the ops, or else one past any.
  size_t IndexOf(const ggml_tensor* node) const;
  // The node, if it is an op of that kind here that no chain has claimed.
  ggml_tensor* Free(const ggml_tensor* node, ggml_op kind) const;
  void Claim(const Ops& ops);
  void Sort(Ops& ops) const;

  // The ops that read it, directly or through views, once for each operand. There are none if
  // anything else might: the host, or another part of the graph.
  Ops ReadersOf(const ggml_tensor* node) const;
  // Only if one of these holds may a node go unwritten.
  bool IsReadOnlyBy(const ggml_tensor* node, size_t readers) const {
    return ReadersOf(node).size() == readers;
  }
  bool IsPrivateTo(const ggml_tensor* node, const Ops& ops) const;

  // A chain runs in the place of its last op. These take its ops in order, and tell whether it may
  // put off until then the reading of a tensor, or the writing of one of its ops.
  bool MayReadLate(const ggml_tensor* tensor, const Ops& ops) const;
  bool MayWriteLate(const ggml_tensor* op, const Ops& ops) const;

 private:
  struct Node {
    size_t index = SIZE_MAX;
    int uses = -1;  // In the whole graph, of which this may be a part.
    std::vector<ggml_tensor*> readers;
  };

  bool AddReaders(const ggml_tensor* node, Ops& readers) const;

  Ops ops_;
  std::vector<bool> claimed_;
  std::unordered_map<const ggml_tensor*, Node> nodes_;
  bool watched_;  // The host takes the graph piece by piece, and may look at any value on the way.
};

// Whether `operand` is the tensor, or a view of it.
bool Shows(const ggml_tensor* operand, const ggml_tensor* tensor);
// The first of `ops` with an operand that shows it.
const ggml_tensor* FirstReaderOf(const ggml_tensor* tensor, const Ops& ops);
// What `tensor` is a view of, if it has all the same values in the same places, or else itself.
const ggml_tensor* BeforeViews(const ggml_tensor* tensor);

// Whether a node has no sources and no settings past those that a chain reads. A later ggml may
// give an op more, and the op is then ggml's.
bool HasOnly(const ggml_tensor* node, size_t sources, size_t settings);

// The tensor beneath a view, or else itself.
inline const ggml_tensor* Whole(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

// Float32 with dense rows that are evenly spaced.
bool IsFloatRows(const ggml_tensor* tensor);
fusenorm_input RowsOf(const ggml_tensor* tensor);

// The operand of an add or a multiplication of `rows` by one float32 row, or null if it is not
// that.
const ggml_tensor* RowOperand(const ggml_tensor* node, ggml_op op, const ggml_tensor* rows);

bool Overlap(const ggml_tensor* a, const ggml_tensor* b);
// Of rows of float32: whether a call can read one as it writes the other.
bool IsSameOrApart(const ggml_tensor* a, const ggml_tensor* b);
// Of float32, with no gaps.
inline bool IsDense(const ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}
// It may be null.
bool IsSilu(const ggml_tensor* node);
// In bytes.
inline ptrdiff_t OffsetIn(const ggml_tensor* view, const ggml_tensor* base) {
  return static_cast<const char*>(view->data) - static_cast<const char*>(base->data);
}
// Such as a weight. ggml could give the memory of a node, or of an input, to a later result.
bool IsConstant(const ggml_tensor* tensor);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_
