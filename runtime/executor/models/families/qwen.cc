// Qwen 2 and 3: Llama with optional sliding windows, and with biases or a norm on each head.

#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/families/rotary_settings.h"

namespace fusenorm {
namespace {

constexpr RotaryDefaults kQwen2 = {151936, 4096, 22016, 32, 32, 32, 0, 32768, false};
constexpr RotaryDefaults kQwen3 = {151936, 4096, 22016, 32, 32, 32, 128, 32768, false};

RotaryDecoder ReadQwen(const io::Config& config, const RotaryDefaults& defaults) {
  RotaryDecoder d = ReadLlamaLike(config, defaults);
  if (config.Bool("use_sliding_window", false)) d.attention.window = ReadWindow(config);
  const int64_t first = config.Integer("max_window_layers", 28);
  d.slides = [first](size_t layer) { return static_cast<int64_t>(layer) >= first; };
  ReadLayerTypes(config, /*may_slide=*/true, d);
  return d;
}

}  // namespace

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

}  // namespace fusenorm
