#include "runtime/executor/models/families/rotary_decoder.h"

#include "runtime/executor/nodes/embed.h"

namespace fusenorm {
namespace {

NormWeights ReadNorm(const RotaryDecoder& d, TensorReader& tensors, const std::string& module,
                     size_t cols) {
  return tensors.Norm(module, NormWeights(FUSENORM_RMS_NORM, d.eps, cols, d.norm_offset));
}

BlockWeights ReadBlock(const RotaryDecoder& d, TensorReader& tensors, WeightStore& store,
                       size_t index) {
  const std::string layer = "layers." + std::to_string(index) + ".";
  const auto norm = [&](const char* name, size_t cols) {
    return ReadNorm(d, tensors, layer + name, cols);
  };
  const auto linear = [&](const char* name, size_t outputs, size_t inputs, bool bias) {
    return tensors.Matrix(layer + name, outputs, inputs, bias);
  };
  const size_t q_cols = d.attention.heads * d.attention.head_dim;
  const size_t kv_cols = d.attention.kv_heads * d.attention.head_dim;

  BlockWeights w;
  w.attention_norm = norm("input_layernorm", d.hidden);
  w.attention.shape = d.attention;
  w.attention.qkv =
      store.Declare(Packing::kStacked, {linear("self_attn.q_proj", q_cols, d.hidden, d.qkv_bias),
                                        linear("self_attn.k_proj", kv_cols, d.hidden, d.qkv_bias),
                                        linear("self_attn.v_proj", kv_cols, d.hidden, d.qkv_bias)});
  w.attention.output = store.Declare(Packing::kStacked,
                                     {linear("self_attn.o_proj", d.hidden, q_cols, d.output_bias)});
  if (d.qk_norm) {
    w.attention.query_norm = norm("self_attn.q_norm", d.attention.head_dim);
    w.attention.key_norm = norm("self_attn.k_norm", d.attention.head_dim);
  }
  // The same name is a different norm in the two layouts.
  if (d.result_norms) {
    w.attention_result_norm = norm("post_attention_layernorm", d.hidden);
    w.mlp_norm = norm("pre_feedforward_layernorm", d.hidden);
    w.mlp_result_norm = norm("post_feedforward_layernorm", d.hidden);
  } else {
    w.mlp_norm = norm("post_attention_layernorm", d.hidden);
  }
  w.mlp.activation = d.activation;
  w.mlp.up =
      store.Declare(Packing::kGated, {linear("mlp.gate_proj", d.intermediate, d.hidden, d.mlp_bias),
                                      linear("mlp.up_proj", d.intermediate, d.hidden, d.mlp_bias)});
  w.mlp.down = store.Declare(Packing::kStacked,
                             {linear("mlp.down_proj", d.hidden, d.intermediate, d.mlp_bias)});
  return w;
}

}  // namespace

void RotaryDecoder::Build(TensorReader& tensors, Transformer& model) const {
  model.layers = layers;
  model.hidden = hidden;
  model.vocabulary = vocabulary;
  model.trained_positions = positions;
  tensors.ChoosePrefix(
      {"language_model.model.", "model.language_model.", "language_model.", "model."});
  tensors.Skip({"rotary_emb.inv_freq"});
  const Vocabulary words =
      tensors.DeclareVocabulary(model.weights, "embed_tokens", vocabulary, hidden, tied);

  Graph& g = model.graph;
  Value state = g.Apply(EmbedOp({words.embedding}, embedding_scale), {g.Input(Feed::kIds)});
  std::optional<Value> angles;
  std::optional<Value> sliding_angles;
  for (size_t i = 0; i < layers; ++i) {
    BlockWeights w = ReadBlock(*this, tensors, model.weights, i);
    if (!slides(i)) w.attention.shape.window = 0;
    const bool own_rope = slides(i) && sliding_rope;
    std::optional<Value>& shared = own_rope ? sliding_angles : angles;
    if (!shared) shared = RopeAngles(g, own_rope ? *sliding_rope : rope, attention.head_dim);
    w.attention.rope_angles = shared;
    state = PreNormBlock(g, state, w);
  }
  state = Norm(g, state, ReadNorm(*this, tensors, "norm", hidden));
  const fusenorm_function capped =
      logit_cap != 0 ? FUSENORM_APPLY_SOFT_CAP : FUSENORM_APPLY_NOTHING;
  g.output = Multiply(g, state, ProductOp(words.head, capped, logit_cap));
}

}  // namespace fusenorm
