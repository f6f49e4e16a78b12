#include "runtime/executor/models/families/rotary_settings.h"

#include "runtime/executor/models/settings.h"

namespace fusenorm {
namespace {

AttentionShape ReadHeads(const io::Config& config, const RotaryDefaults& defaults, size_t hidden) {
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

}  // namespace

RotaryDecoder ReadCommon(const io::Config& config, const RotaryDefaults& defaults) {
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

RotaryDecoder ReadLlamaLike(const io::Config& config, const RotaryDefaults& defaults) {
  RotaryDecoder d = ReadCommon(config, defaults);
  d.activation = ReadActivation(config, "hidden_act", "silu");
  d.rope = ReadRope(config, d.positions);
  return d;
}

}  // namespace fusenorm
