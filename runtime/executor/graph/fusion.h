// The pass that replaces nodes by fused ones.

#ifndef FUSENORM_RUNTIME_EXECUTOR_GRAPH_FUSION_H_
#define FUSENORM_RUNTIME_EXECUTOR_GRAPH_FUSION_H_

#include "runtime/executor/graph/graph.h"

namespace fusenorm {

// Applies each rule of fusion.cc in turn to the whole graph. Results keep their bits.
void Fuse(Graph& graph);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_GRAPH_FUSION_H_
