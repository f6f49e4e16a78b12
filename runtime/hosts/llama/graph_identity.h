// Tells whether a graph is the one that was planned, as it is for most decoded tokens.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_IDENTITY_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_IDENTITY_H_

#include <cstring>
#include <span>
#include <unordered_set>
#include <vector>

#include "runtime/hosts/llama/layouts.h"

namespace fusenorm::llama {

// By its uid, or where it has none by a copy of all that a plan depends on.
class GraphIdentity {
 public:
  explicit GraphIdentity(Graph* graph) : uid_(UidOf(graph)), size_(ggml.graph_size(graph)) {
    if (uid_ != 0) return;
    const std::span<Tensor*> nodes = NodesOf(graph);
    std::unordered_set<const Tensor*> seen(nodes.begin(), nodes.end());
    for (const Tensor* node : nodes)
      copies_.push_back({node, *node}), uses_.push_back(UseCountOf(graph, node));
    for (const Tensor* node : nodes) {
      for (const Tensor* source : node->src) {
        if (source != nullptr && seen.insert(source).second) copies_.push_back({source, *source});
      }
    }
  }

  bool Is(Graph* graph) const {
    if (uid_ != 0 || UidOf(graph) != 0) return uid_ == UidOf(graph);
    const std::span<Tensor*> nodes = NodesOf(graph);
    if (nodes.size() != uses_.size() || ggml.graph_size(graph) != size_) return false;
    // The nodes come first. If they are the same, their sources still exist.
    for (size_t i = 0; i < copies_.size(); ++i) {
      const Copy& copy = copies_[i];
      if (i < nodes.size() && (nodes[i] != copy.place || UseCountOf(graph, nodes[i]) != uses_[i]))
        return false;
      if (copy.place->type != copy.tensor.type ||
          std::memcmp(&copy.place->buffer, &copy.tensor.buffer,
                      offsetof(Tensor, name) - offsetof(Tensor, buffer)) != 0)
        return false;
    }
    return true;
  }

 private:
  struct Copy {
    const Tensor* place;
    Tensor tensor;
  };

  static std::span<Tensor*> NodesOf(Graph* graph) {
    return {ggml.graph_nodes(graph), static_cast<size_t>(ggml.graph_n_nodes(graph))};
  }

  uint64_t uid_;
  int size_;
  std::vector<Copy> copies_;
  std::vector<int> uses_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_GRAPH_IDENTITY_H_
