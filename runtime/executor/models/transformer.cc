#include "runtime/executor/models/transformer.h"

#include <optional>
#include <string_view>

#include "runtime/executor/graph/fusion.h"
#include "runtime/executor/models/families/families.h"
#include "runtime/executor/models/settings.h"

namespace fusenorm {
namespace {

struct Family {
  std::string_view model_type;
  void (*build)(const io::Config& config, TensorReader& tensors, Transformer& model);
  std::optional<int32_t> default_pad = std::nullopt;  // As in transformers.
};

constexpr Family kFamilies[] = {
    {"gpt2", BuildGpt2},
    {"bert", BuildBert, 0},
    {"llama", BuildLlama},
    {"qwen2", BuildQwen2},
    {"qwen3", BuildQwen3},
    {"gemma2", BuildGemma2, 0},
    {"gemma3_text", BuildGemma3Text, 0},
    {"gemma3", BuildGemma3, 0},
};

const Family& FamilyOf(const io::Config& config) {
  const std::string model_type = config.String("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family;
    known.append(known.empty() ? "" : ", ").append(family.model_type);
  }
  Refuse(config, "model_type", "one of " + known);
}

bool Quantizes(const char* weights) {
  if (weights == nullptr) return false;
  if (std::string_view(weights) == InfoOf(FUSENORM_Q8_0).name) return true;
  Fail(FUSENORM_INVALID_ARGUMENT,
       "weights is \"%s\"; it must be \"q8_0\", or absent for the stored types",
       io::Printable(weights).c_str());
}

}  // namespace

Transformer::Transformer(const fusenorm_model_options& options)
    : weights(Quantizes(options.weights)) {}

void Transformer::Finish(const fusenorm_model_options& options, Pool* pool) {
  if (options.no_fuse == 0) Fuse(graph);
  graph_text = graph.Text();
  weights.Fill(pool);
}

std::shared_ptr<const Transformer> LoadTransformer(const std::string& folder,
                                                   const fusenorm_model_options& options,
                                                   Pool* pool) {
  auto model = std::make_shared<Transformer>(options);
  RefuseAdapter(folder);
  const io::Config config = io::Config::Load(folder);
  RefuseOtherConfigs(config);
  const Family& family = FamilyOf(config);
  RefuseUnimplemented(config);
  RefuseOtherWeights(config, folder);
  TensorReader tensors(folder);
  model->family = family.model_type;
  family.build(config, tensors, *model);
  tensors.RequireAllExplained();
  model->special_ids = SpecialIds(folder, config, family.default_pad);
  model->greedy_rules = GreedyRules(folder, config);
  model->Finish(options, pool);
  return model;
}

}  // namespace fusenorm
