// Gemma 2 and 3: a norm on both sides of each sub-layer, sliding windows and soft caps.

#include <cmath>

#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/families/rotary_settings.h"
#include "runtime/executor/models/settings.h"

namespace fusenorm {
namespace {

constexpr RotaryDefaults kGemma2 = {256000, 2304, 9216, 26, 8, 4, 256, 8192, true};
constexpr RotaryDefaults kGemma3 = {262208, 2304, 9216, 26, 8, 4, 256, 131072, true};

// Null turns a cap off, while an absent one has the fallback.
float ReadCap(const io::Config& config, std::string_view key, float fallback) {
  if (config.Has(key)) return static_cast<float>(ReadPositive(config, key));
  return config.IsNull(key) ? 0 : fallback;
}

// Every `period`-th layer attends in full.
RotaryDecoder ReadGemma(const io::Config& config, const RotaryDefaults& defaults, size_t period) {
  RotaryDecoder d = ReadCommon(config, defaults);
  d.activation = ReadActivation(config, "hidden_activation", "gelu_pytorch_tanh");
  d.attention.scale = InverseRoot(ReadPositive(config, "query_pre_attn_scalar", 256));
  d.attention.window = ReadWindow(config);
  d.slides = [period](size_t layer) { return (layer + 1) % period != 0; };
  ReadLayerTypes(config, /*may_slide=*/true, d);
  d.result_norms = true;
  d.norm_offset = 1;
  d.embedding_scale = static_cast<float>(std::sqrt(d.hidden));
  return d;
}

RotaryDecoder ReadGemma3(const io::Config& config) {
  RotaryDecoder d = ReadGemma(config, kGemma3, config.Size("sliding_window_pattern", 6));
  d.qk_norm = true;
  d.rope = ReadLayerRope(config, d.positions, /*sliding=*/false);
  d.sliding_rope = ReadLayerRope(config, d.positions, /*sliding=*/true);
  return d;
}

}  // namespace

void BuildGemma2(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RotaryDecoder d = ReadGemma(config, kGemma2, /*period=*/2);
  d.rope = ReadRope(config, d.positions);
  d.attention.soft_cap = ReadCap(config, "attn_logit_softcapping", 50);
  d.logit_cap = ReadCap(config, "final_logit_softcapping", 30);
  d.Build(tensors, model);
}

void BuildGemma3Text(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RotaryDecoder d = ReadGemma3(config);
  d.logit_cap = ReadCap(config, "final_logit_softcapping", 0);
  d.Build(tensors, model);
}

void BuildGemma3(const io::Config& config, TensorReader& tensors, Transformer& model) {
  const std::optional<io::Config> text = config.Object("text_config");
  if (!text) config.Reject("text_config", "an object");
  RequireFlag(config, "is_causal", true);
  RefuseUnimplemented(*text);
  RotaryDecoder d = ReadGemma3(*text);
  // The head is the outer model's, which takes neither its tying nor a soft cap from text_config.
  d.tied = config.Bool("tie_word_embeddings", true);
  tensors.Skip({"vision_tower", "multi_modal_projector"});
  d.Build(tensors, model);
}

}  // namespace fusenorm
