// The one decoder behind Llama, Qwen and Gemma: rotary positions, RMSNorm and a gated MLP.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_ROTARY_DECODER_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_ROTARY_DECODER_H_

#include <cstddef>
#include <functional>

#include "runtime/executor/models/blocks.h"
#include "runtime/executor/models/rope_settings.h"
#include "runtime/executor/models/tensor_reader.h"
#include "runtime/executor/models/transformer.h"

namespace fusenorm {

struct RotaryDecoder {
  size_t vocabulary = 0;
  size_t hidden = 0;
  size_t intermediate = 0;
  size_t layers = 0;
  size_t positions = 0;
  AttentionShape attention;  // Its window is that of the sliding layers.
  std::function<bool(size_t layer)> slides = [](size_t) { return false; };
  RopeSettings rope;
  std::optional<RopeSettings> sliding_rope;  // If the sliding layers have their own.
  fusenorm_function activation = FUSENORM_APPLY_SILU;
  float eps = 0;
  bool tied = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool result_norms = false;  // A norm after each sub-layer as well as before it.
  float norm_offset = 0;
  float embedding_scale = 1;
  float logit_cap = 0;  // 0 means none.

  void Build(TensorReader& tensors, Transformer& model) const;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_ROTARY_DECODER_H_
