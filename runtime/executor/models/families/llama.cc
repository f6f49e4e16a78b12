// Llama: the rotary decoder as it is.

#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/families/rotary_settings.h"

namespace fusenorm {
namespace {

constexpr RotaryDefaults kLlama = {32000, 4096, 11008, 32, 32, 0, 0, 2048, false};

}  // namespace

void BuildLlama(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RotaryDecoder d = ReadLlamaLike(config, kLlama);
  d.mlp_bias = config.Bool("mlp_bias", false);
  ReadLayerTypes(config, /*may_slide=*/false, d);
  d.Build(tensors, model);
}

}  // namespace fusenorm
