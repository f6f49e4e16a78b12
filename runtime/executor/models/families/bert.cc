// BERT: learned positions and token types, and post-norm blocks up to the last hidden state.

#include "runtime/executor/models/blocks.h"
#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/settings.h"
#include "runtime/executor/nodes/embed.h"

namespace fusenorm {

void BuildBert(const io::Config& config, TensorReader& tensors, Transformer& model) {
  RequireFlag(config, "is_decoder", false);
  RequireFlag(config, "is_causal", false);
  if (config.String("position_embedding_type", "absolute") != "absolute") {
    Refuse(config, "position_embedding_type", "absolute");
  }
  model.causal = false;
  const size_t width = model.hidden = config.Size("hidden_size", 768);
  const size_t heads = ReadDivisor(config, "num_attention_heads", 12, width, "hidden_size");
  model.layers = config.Size("num_hidden_layers", 12);
  model.max_positions = config.Size("max_position_embeddings", 512);
  model.vocabulary = config.Size("vocab_size", 30522);
  model.token_types = config.Size("type_vocab_size", 2);
  const size_t inner = config.Size("intermediate_size", 3072);
  const size_t head_dim = width / heads;
  const fusenorm_function activation = ReadActivation(config, "hidden_act", "gelu");
  const NormWeights norm(FUSENORM_LAYER_NORM, ReadEps(config, "layer_norm_eps", 1e-12), width);

  tensors.ChoosePrefix({"bert."});
  tensors.Skip({"embeddings.position_ids", "embeddings.token_type_ids", "pooler", "cls"});
  const auto table = [&](const std::string& name, size_t rows) {
    return model.weights.Declare(Packing::kStacked,
                                 {tensors.Matrix("embeddings." + name, rows, width)});
  };
  const auto linear = [&](const std::string& module, size_t outputs, size_t inputs) {
    return tensors.Matrix(module, outputs, inputs, /*bias=*/true);
  };
  const auto stack = [&](std::vector<MatrixSource> sources) {
    return model.weights.Declare(Packing::kStacked, std::move(sources));
  };

  Graph& g = model.graph;
  const EmbedOp embed_words({table("word_embeddings", model.vocabulary),
                             table("token_type_embeddings", model.token_types)});
  const EmbedOp embed_positions({table("position_embeddings", model.max_positions)});
  const Value words = g.Apply(embed_words, {g.Input(Feed::kIds), g.Input(Feed::kTokenTypes)});
  const Value positions = g.Apply(embed_positions, {g.Input(Feed::kPositions)});
  Value hidden = Norm(g, Add(g, words, positions), tensors.Norm("embeddings.LayerNorm", norm));
  for (size_t i = 0; i < model.layers; ++i) {
    const std::string layer = "encoder.layer." + std::to_string(i) + ".";
    BlockWeights w;
    w.attention.shape = {heads, heads, head_dim, /*causal=*/false};
    w.attention.shape.scale = InverseRoot(head_dim);
    w.attention.qkv = stack({linear(layer + "attention.self.query", width, width),
                             linear(layer + "attention.self.key", width, width),
                             linear(layer + "attention.self.value", width, width)});
    w.attention.output = stack({linear(layer + "attention.output.dense", width, width)});
    w.attention_norm = tensors.Norm(layer + "attention.output.LayerNorm", norm);
    w.mlp = {activation, stack({linear(layer + "intermediate.dense", inner, width)}),
             stack({linear(layer + "output.dense", width, inner)})};
    w.mlp_norm = tensors.Norm(layer + "output.LayerNorm", norm);
    hidden = PostNormBlock(g, hidden, w);
  }
  g.output = hidden;
}

}  // namespace fusenorm
