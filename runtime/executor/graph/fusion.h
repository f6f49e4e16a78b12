// The pass that fuses residual adds with the norms that follow them.

#ifndef FUSENORM_RUNTIME_EXECUTOR_GRAPH_FUSION_H_
#define FUSENORM_RUNTIME_EXECUTOR_GRAPH_FUSION_H_

#include "runtime/executor/graph/graph.h"

namespace fusenorm {

// Replaces each add and the first norm of its whole sum by one node, wherever in the graph that
// norm is. The node also outputs the sum if anything else reads it. Results keep their bits.
void FuseAddAndNorm(Graph& graph);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_GRAPH_FUSION_H_
