// A stack of blocks over a caller's own weights, with no checkpoint.

#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/executor/models/blocks.h"
#include "runtime/executor/models/rope_settings.h"
#include "runtime/executor/models/transformer.h"
#include "runtime/ops/operands.h"
#include "simd/base/elements.h"

namespace fusenorm {
namespace {

constexpr size_t kMaxWidth = 1 << 20;

void RequireWidth(const char* name, size_t value) {
  if (value >= 1 && value <= kMaxWidth) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "config.%s is %zu; it must be from 1 to %zu", name, value,
       kMaxWidth);
}

void RequireEnum(const char* name, int value, int last) {
  if (value >= 0 && value <= last) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "config.%s is %d; it must be from 0 to %d", name, value, last);
}

void RequireNonNegative(const char* name, double value) {
  if (std::isfinite(value) && value >= 0) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "config.%s is %g; it must be finite and not negative", name,
       value);
}

// Checks the config, and gives its zeros their meaning.
fusenorm_block_config Resolve(fusenorm_block_config config) {
  RequireWidth("hidden", config.hidden);
  RequireWidth("intermediate", config.intermediate);
  RequireWidth("heads", config.heads);
  if (config.kv_heads == 0) config.kv_heads = config.heads;
  if (config.heads % config.kv_heads != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "config.kv_heads is %zu; it must divide heads, %zu",
         config.kv_heads, config.heads);
  }
  if (config.head_dim == 0 && config.hidden % config.heads != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "config.heads is %zu, which does not divide hidden, %zu: give head_dim", config.heads,
         config.hidden);
  }
  if (config.head_dim == 0) config.head_dim = config.hidden / config.heads;
  RequireWidth("head_dim", config.head_dim);
  RequireWidth("heads * head_dim", config.heads * config.head_dim);
  RequireEnum("placement", config.placement, FUSENORM_POST_NORM);
  RequireEnum("norm", config.norm, FUSENORM_RMS_NORM);
  RequireEnum("activation", config.activation, FUSENORM_RELU);
  RequireNonNegative("eps", config.eps);
  RequireNonNegative("rope_theta", config.rope_theta);
  if (config.eps == 0) config.eps = 1e-5f;
  if (config.rope_theta != 0 && config.head_dim % 2 != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "config.head_dim is %zu; with rope_theta it must be even",
         config.head_dim);
  }
  if (config.sliding_window != 0 && config.causal == 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "config.sliding_window is %zu; it needs config.causal",
         config.sliding_window);
  }
  return config;
}

std::vector<float> CopyVector(const std::string& name, const fusenorm_input& input, size_t size) {
  if (input.data == nullptr) return {};
  Operands().AddVector(name.c_str(), input, size);
  std::vector<float> values(size);
  for (size_t i = 0; i < size; ++i) values[i] = ValueAt(input.data, input.type, i);
  return values;
}

NormWeights CopyNorm(const fusenorm_block_config& config, const std::string& name,
                     const fusenorm_parameters& parameters) {
  NormWeights norm(config.norm, config.eps, config.hidden);
  norm.weight = CopyVector(name + ".weight", parameters.weight, config.hidden);
  norm.bias = CopyVector(name + ".bias", parameters.bias, config.hidden);
  return norm;
}

MatrixSource SourceOf(const std::string& name, const fusenorm_parameters& parameters,
                      size_t outputs, size_t inputs) {
  fusenorm_input weight = parameters.weight;
  if (weight.data == nullptr) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.weight.data is null; it must point to [%zu, %zu] values",
         name.c_str(), outputs, inputs);
  }
  Operands().AddMatrix((name + ".weight").c_str(), weight, outputs, inputs);
  const size_t row_bytes = inputs * ElementBytes(weight.type);
  const auto read = [=](size_t first, size_t count, void* rows) {
    for (size_t r = 0; r < count; ++r) {
      std::memcpy(static_cast<std::byte*>(rows) + r * row_bytes,
                  static_cast<const std::byte*>(weight.data) + (first + r) * weight.stride,
                  row_bytes);
    }
  };
  std::vector<float> bias = CopyVector(name + ".bias", parameters.bias, outputs);
  return {name + ".weight",     outputs, inputs,         weight.type,
          /*transposed=*/false, read,    std::move(bias)};
}

bool IsGiven(const fusenorm_parameters& parameters) {
  return parameters.weight.data != nullptr || parameters.bias.data != nullptr;
}

BlockWeights DeclareBlock(const fusenorm_block_config& config, const std::string& name,
                          const fusenorm_block_weights& block, WeightStore& store) {
  const size_t hidden = config.hidden;
  const size_t q_cols = config.heads * config.head_dim;
  const size_t kv_cols = config.kv_heads * config.head_dim;
  BlockWeights w;
  w.attention_norm = CopyNorm(config, name + ".attention_norm", block.attention_norm);
  w.attention.shape = {config.heads,       config.kv_heads,       config.head_dim,
                       config.causal != 0, config.sliding_window, InverseRoot(config.head_dim)};
  w.attention.qkv =
      store.Declare(Packing::kStacked, {SourceOf(name + ".query", block.query, q_cols, hidden),
                                        SourceOf(name + ".key", block.key, kv_cols, hidden),
                                        SourceOf(name + ".value", block.value, kv_cols, hidden)});
  w.attention.output =
      store.Declare(Packing::kStacked, {SourceOf(name + ".output", block.output, hidden, q_cols)});

  w.mlp_norm = CopyNorm(config, name + ".mlp_norm", block.mlp_norm);
  static_assert(FUSENORM_APPLY_GELU + int{FUSENORM_RELU} == FUSENORM_APPLY_RELU);
  w.mlp.activation = static_cast<fusenorm_function>(FUSENORM_APPLY_GELU + int{config.activation});
  const MatrixSource up = SourceOf(name + ".up", block.up, config.intermediate, hidden);
  if (IsGiven(block.gate)) {
    const MatrixSource gate = SourceOf(name + ".gate", block.gate, config.intermediate, hidden);
    w.mlp.up = store.Declare(Packing::kGated, {gate, up});
  } else {
    w.mlp.up = store.Declare(Packing::kStacked, {up});
  }
  w.mlp.down = store.Declare(Packing::kStacked,
                             {SourceOf(name + ".down", block.down, hidden, config.intermediate)});
  return w;
}

}  // namespace

std::shared_ptr<const Transformer> StackBlocks(const fusenorm_block_config& given,
                                               std::span<const fusenorm_block_weights> blocks,
                                               const fusenorm_model_options& options, Pool* pool) {
  const fusenorm_block_config config = Resolve(given);
  auto model = std::make_shared<Transformer>(options);
  model->family = "blocks";
  model->causal = config.causal != 0;
  model->layers = blocks.size();
  model->hidden = config.hidden;

  Graph& g = model->graph;
  Value hidden = g.Input(Feed::kHidden, ValueType::Floats(config.hidden));
  std::optional<Value> angles;
  if (config.rope_theta != 0) angles = RopeAngles(g, {.theta = config.rope_theta}, config.head_dim);
  const auto block = config.placement == FUSENORM_PRE_NORM ? PreNormBlock : PostNormBlock;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const std::string name = "blocks[" + std::to_string(i) + "]";
    BlockWeights w = DeclareBlock(config, name, blocks[i], model->weights);
    w.attention.rope_angles = angles;
    hidden = block(g, hidden, w);
  }
  if (IsGiven(config.final_norm)) {
    hidden = Norm(g, hidden, CopyNorm(config, "config.final_norm", config.final_norm));
  }
  g.output = hidden;
  model->Finish(options, pool);
  return model;
}

}  // namespace fusenorm
