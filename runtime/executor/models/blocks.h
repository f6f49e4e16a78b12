// The prebuilt transformer blocks. They emit plain steps, which a later pass fuses.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_BLOCKS_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_BLOCKS_H_

#include <optional>

#include "runtime/executor/graph/graph.h"
#include "runtime/executor/nodes/attention.h"
#include "runtime/executor/nodes/norm.h"
#include "runtime/executor/nodes/product.h"

namespace fusenorm {

struct AttentionWeights {
  AttentionShape shape;
  const Linear* qkv = nullptr;
  const Linear* output = nullptr;
  std::optional<NormWeights> query_norm;  // Per head, before the rotation.
  std::optional<NormWeights> key_norm;
  std::optional<Value> rope_angles;
};

struct MlpWeights {
  fusenorm_function activation = FUSENORM_APPLY_NOTHING;
  const Linear* up = nullptr;  // With its gate, if it has one.
  const Linear* down = nullptr;
};

struct BlockWeights {
  NormWeights attention_norm;
  AttentionWeights attention;
  NormWeights mlp_norm;
  MlpWeights mlp;
  // For a pre-norm block that also normalizes what each sub-layer returns, as Gemma's does.
  std::optional<NormWeights> attention_result_norm;
  std::optional<NormWeights> mlp_result_norm;
};

Value Add(Graph& g, Value a, Value b);
// Quantizes `x` first if the weights are quantized.
Value Multiply(Graph& g, Value x, const ProductOp& op);
// Normalizes each run of weights.cols columns. Without weights, returns `x`.
Value Norm(Graph& g, Value x, const std::optional<NormWeights>& weights);

Value PreNormBlock(Graph& g, Value hidden, const BlockWeights& w);
Value PostNormBlock(Graph& g, Value hidden, const BlockWeights& w);

// 1 / sqrt(size).
float InverseRoot(double size);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_BLOCKS_H_
