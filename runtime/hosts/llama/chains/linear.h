// The ops of one product, of a matrix or of experts, with its bias if that follows.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_LINEAR_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_LINEAR_H_

#include <optional>

#include "runtime/hosts/llama/graph_view.h"

namespace fusenorm::llama {

struct Linear {
  const Tensor* weights;
  const Tensor* x;
  const Tensor* ids;     // Null without experts.
  fusenorm_type x_type;  // What it is multiplied as.
  const Tensor* bias;
  const Tensor* result;
  size_t end;  // The op after it.

  // Whether `later` lies clear of what the product reads in place.
  bool MayWrite(const Tensor* later) const {
    return !Overlap(later, weights) && (ids == nullptr || !Overlap(later, ids));
  }
};

std::optional<Linear> LinearAt(const GraphView& graph, size_t first);

// Whether LinearAt would take this op, were its weights plain rows in the CPU's memory.
bool IsOurProduct(const Tensor* op);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_LINEAR_H_
