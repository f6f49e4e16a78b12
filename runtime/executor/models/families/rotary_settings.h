// The keys of config.json that Llama, Qwen and Gemma share.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_ROTARY_SETTINGS_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_ROTARY_SETTINGS_H_

#include <cstddef>

#include "runtime/executor/formats/config.h"
#include "runtime/executor/models/families/rotary_decoder.h"

namespace fusenorm {

// What transformers gives a family for an absent key.
struct RotaryDefaults {
  size_t vocabulary;
  size_t hidden;
  size_t intermediate;
  size_t layers;
  size_t heads;
  size_t kv_heads;  // 0 means heads.
  size_t head_dim;  // 0 means hidden / heads.
  size_t positions;
  bool tied;
};

// Sizes, heads, epsilon, tying and the attention's biases.
RotaryDecoder ReadCommon(const io::Config& config, const RotaryDefaults& defaults);
// Those, hidden_act, and one rotary embedding for all layers.
RotaryDecoder ReadLlamaLike(const io::Config& config, const RotaryDefaults& defaults);

// Lets layer_types, if given, replace the family's own rule for which layers slide.
void ReadLayerTypes(const io::Config& config, bool may_slide, RotaryDecoder& d);
// 0 if there is none.
size_t ReadWindow(const io::Config& config);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_ROTARY_SETTINGS_H_
