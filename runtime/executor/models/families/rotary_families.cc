// Llama, Qwen and Gemma: how each one's config.json sets the rotary decoder's options.

#include <cmath>

#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/families/rotary_decoder.h"
#include "runtime/executor/models/settings.h"

namespace fusenorm {
namespace {

struct Defaults {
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
constexpr Defaults kLlama = {32000, 4096, 11008, 32, 32, 0, 0, 2048, false};
constexpr Defaults kQwen2 = {151936, 4096, 22016, 32, 32, 32, 0, 32768, false};
constexpr Defaults kQwen3 = {151936, 4096, 22016, 32, 32, 32, 128, 32768, false};
constexpr Defaults kGemma2 = {256000, 2304, 9216, 26, 8, 4, 256, 8192, true};
constexpr Defaults kGemma3 = {262208, 2304, 9216, 26, 8, 4, 256, 131072, true};

AttentionShape ReadHeads(const io::Config& config, const Defaults& defaults, size_t hidden) {
  AttentionShape shape{.causal = true};
  shape.heads = config.Size("num_attention_heads", defaults.heads);
  const bool ungrouped = defaults.kv_heads == 0 || config.IsNull("num_key_value_heads");
  shape.kv_heads =
      ReadDivisor(config, "num_key_value_heads", ungrouped ? shape.heads : defaults.kv_heads,
                  shape.heads, "num_attention_heads");
  const bool derived = defaults.head_dim == 0 || config.IsNull("head_dim");
  shape.head_dim = config.Size("head_dim", derived ? hidden / shape.heads : defaults.head_dim);
  if (shape.head_dim == 0 || shape.head_dim % 2 != 0) {
    if (config.Has("head_dim")) config.Reject("head_dim", "even, for the rotary embedding");
    config.Reject("num_attention_heads", "such that hidden_size, " + std::to_string(hidden) +
                                             ", gives each head an even, nonzero head_dim");
  }
  shape.scale = InverseRoot(shape.head_dim);
  return shape;
}

RotaryDecoder ReadCommon(const io::Config& config, const Defaults& defaults) {
  RequireFlag(config, "is_causal", true);
  RotaryDecoder d;
  d.vocabulary = config.Size("vocab_size", defaults.vocabulary);
  d.hidden = config.Size("hidden_size", defaults.hidden);
  d.intermediate = config.Size("intermediate_size", defaults.intermediate);
  d.layers = config.Size("num_hidden_layers", defaults.layers);
  // Nothing is sized by this, so any value will do.
  const int64_t positions = config.Integer("max_position_embeddings", defaults.positions);
  if (positions < 1) config.Reject("max_position_embeddings", "positive");
  d.positions = static_cast<size_t>(positions);
  d.attention = ReadHeads(config, defaults, d.hidden);
  d.eps = ReadEps(config, "rms_norm_eps", 1e-6);
  d.tied = config.Bool("tie_word_embeddings", defaults.tied);
  d.qkv_bias = d.output_bias = config.Bool("attention_bias", false);
  return d;
}

// Lets layer_types, if given, replace the family's own rule for which layers slide.
void ReadLayerTypes(const io::Config& config, bool may_slide, RotaryDecoder& d) {
  if (!config.Has("layer_types")) return;
  std::vector<bool> sliding;
  for (const std::string& type : config.Strings("layer_types")) {
    sliding.push_back(may_slide && type == "sliding_attention");
    if (sliding.back() || type == "full_attention") continue;
    Refuse(config, "layer_types",
           std::string("a list of full_attention") + (may_slide ? " and sliding_attention" : "") +
               ", without " + io::Printable(type));
  }
  if (sliding.size() != d.layers) {
    config.Reject("layer_types", "as long as num_hidden_layers, " + std::to_string(d.layers));
  }
  d.slides = [sliding](size_t layer) { return sliding[layer]; };
}

size_t ReadWindow(const io::Config& config) {
  return config.IsNull("sliding_window") ? 0 : config.Size("sliding_window", 4096);
}

// Null turns a cap off, while an absent one has the fallback.
float ReadCap(const io::Config& config, std::string_view key, float fallback) {
  if (config.Has(key)) return static_cast<float>(ReadPositive(config, key));
  return config.IsNull(key) ? 0 : fallback;
}

RotaryDecoder ReadLlamaLike(const io::Config& config, const Defaults& defaults) {
  RotaryDecoder d = ReadCommon(config, defaults);
  d.activation = ReadActivation(config, "hidden_act", "silu");
  d.rope = ReadRope(config, d.positions);
  return d;
}

RotaryDecoder ReadQwen(const io::Config& config, const Defaults& defaults) {
  RotaryDecoder d = ReadLlamaLike(config, defaults);
  if (config.Bool("use_sliding_window", false)) d.attention.window = ReadWindow(config);
  const int64_t first = config.Integer("max_window_layers", 28);
  d.slides = [first](size_t layer) { return static_cast<int64_t>(layer) >= first; };
  ReadLayerTypes(config, /*may_slide=*/true, d);
  return d;
}

// Every `period`-th layer attends in full.
RotaryDecoder ReadGemma(const io::Config& config, const Defaults& defaults, size_t period) {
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

void BuildLlama(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RotaryDecoder d = ReadLlamaLike(config, kLlama);
  d.mlp_bias = config.Bool("mlp_bias", false);
  ReadLayerTypes(config, /*may_slide=*/false, d);
  d.Build(tensors, model);
}

void BuildQwen2(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RotaryDecoder d = ReadQwen(config, kQwen2);
  d.qkv_bias = true;
  d.output_bias = false;
  d.Build(tensors, model);
}

void BuildQwen3(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RotaryDecoder d = ReadQwen(config, kQwen3);
  d.qk_norm = true;
  d.Build(tensors, model);
}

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
