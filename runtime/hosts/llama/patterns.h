// The chains of ggml's nodes that one step replaces. Nothing here knows any model.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_PATTERNS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_PATTERNS_H_

#include <memory>

#include "runtime/hosts/llama/graph_view.h"
#include "runtime/hosts/llama/steps.h"

namespace fusenorm::llama {

// Whether a step could run this node, were its first source packed.
bool CanReadPacked(const ggml_tensor* node);

struct Match {
  std::unique_ptr<Step> step;  // Null if ggml keeps the op.
  size_t ops = 1;              // That it replaces.
};

// At one of the graph's ops. Hold LockWeights.
Match MatchAt(const GraphView& graph, size_t first);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_PATTERNS_H_
