// GPT-2: learned positions, pre-norm LayerNorm blocks, and matrices stored as [inputs, outputs].

#include "runtime/executor/models/blocks.h"
#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/settings.h"
#include "runtime/executor/nodes/embed.h"

namespace fusenorm {

void BuildGpt2(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RequireFlag(config, "is_causal", true);
  // transformers takes the usual names for these four too, and prefers them.
  const auto key = [&](const char* own, const char* usual) {
    return config.Has(usual) ? usual : own;
  };
  const size_t width = model.hidden = config.Size(key("n_embd", "hidden_size"), 768);
  const size_t heads =
      ReadDivisor(config, key("n_head", "num_attention_heads"), 12, width, "n_embd");
  model.layers = config.Size(key("n_layer", "num_hidden_layers"), 12);
  model.max_positions = config.Size(key("n_positions", "max_position_embeddings"), 1024);
  model.vocabulary = config.Size("vocab_size", 50257);
  const size_t inner = config.Size("n_inner", 4 * width);
  const size_t head_dim = width / heads;
  const float scale = config.Bool("scale_attn_weights", true) ? InverseRoot(head_dim) : 1.0f;
  const bool scale_by_layer = config.Bool("scale_attn_by_inverse_layer_idx", false);
  const fusenorm_function activation = ReadActivation(config, "activation_function", "gelu_new");
  const float eps = ReadEps(config, "layer_norm_epsilon", 1e-5);
  const NormWeights norm(FUSENORM_LAYER_NORM, eps, width);

  tensors.ChoosePrefix({"transformer."});
  tensors.Skip({"attn.bias", "attn.masked_bias"});
  const auto conv1d = [&](const std::string& module, size_t outputs, size_t inputs) {
    return model.weights.Declare(Packing::kStacked, {tensors.Matrix(module, outputs, inputs,
                                                                    /*bias=*/true,
                                                                    /*transposed=*/true)});
  };
  const Vocabulary vocabulary = tensors.DeclareVocabulary(
      model.weights, "wte", model.vocabulary, width, config.Bool("tie_word_embeddings", true));
  const Linear* positions =
      model.weights.Declare(Packing::kStacked, {tensors.Matrix("wpe", model.max_positions, width)});

  Graph& g = model.graph;
  const Value words = g.Apply(EmbedOp({vocabulary.embedding}), {g.Input(Feed::kIds)});
  Value hidden = Add(g, words, g.Apply(EmbedOp({positions}), {g.Input(Feed::kPositions)}));
  for (size_t i = 0; i < model.layers; ++i) {
    const std::string layer = "h." + std::to_string(i) + ".";
    BlockWeights w;
    w.attention_norm = tensors.Norm(layer + "ln_1", norm);
    w.attention.shape = {heads, heads, head_dim, /*causal=*/true};
    w.attention.shape.scale = scale_by_layer ? scale / static_cast<float>(i + 1) : scale;
    w.attention.qkv = conv1d(layer + "attn.c_attn", 3 * width, width);
    w.attention.output = conv1d(layer + "attn.c_proj", width, width);
    w.mlp_norm = tensors.Norm(layer + "ln_2", norm);
    w.mlp = {activation, conv1d(layer + "mlp.c_fc", inner, width),
             conv1d(layer + "mlp.c_proj", width, inner)};
    hidden = PreNormBlock(g, hidden, w);
  }
  g.output = Multiply(g, Norm(g, hidden, tensors.Norm("ln_f", norm)), ProductOp(vocabulary.head));
}

}  // namespace fusenorm
