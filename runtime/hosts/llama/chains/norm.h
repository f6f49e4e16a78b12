// The ops of one norm, with which the chains of a norm and of RoPE both start.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_NORM_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_NORM_H_

#include <optional>

#include "runtime/hosts/llama/graph_view.h"

namespace fusenorm::llama {

// norm [, multiply [, add]]. Its args lack x and y.
struct NormOps {
  fusenorm_args args;
  const Tensor* x;
  const Tensor* result;
  size_t end;  // The op after it.
};

std::optional<NormOps> NormAt(const GraphView& graph, size_t first);

// Whether it is an RMSNorm that the call after it can take in.
bool IsInnerRms(const GraphView& graph, const NormOps& norm);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_NORM_H_
