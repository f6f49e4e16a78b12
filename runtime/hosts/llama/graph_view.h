// What the chains ask of ggml's graph and tensors.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_

#include <ggml.h>

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "fusenorm/fusenorm.h"

namespace fusenorm::llama {

class GraphView {
 public:
  explicit GraphView(const ggml_cgraph* graph);

  // The nodes that compute something, in order: no views, and nothing empty.
  const std::vector<ggml_tensor*>& ops() const { return ops_; }
  // Null past the end.
  ggml_tensor* op(size_t index) const { return index < ops_.size() ? ops_[index] : nullptr; }

  // Whether `readers` nodes are all that read it, here, in the rest of the graph or in the host.
  // Only then may it go unwritten.
  bool IsReadOnlyBy(const ggml_tensor* node, int readers) const;

 private:
  std::vector<ggml_tensor*> ops_;
  std::unordered_map<const ggml_tensor*, int> readers_;
  bool watched_;  // The host takes the graph piece by piece, and may look at any value on the way.
};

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

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_VIEW_H_
