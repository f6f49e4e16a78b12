// Every fixture, and every way of laying one out, against transformers' float64 output.

#include <gtest/gtest.h>

#include "fusenorm/model.hpp"
#include "tests/runtime/executor/models/tensor_set.h"
#include "tests/support/fixture_folder.h"

namespace fusenorm {
namespace {

constexpr double kTolerance = 1e-4;
constexpr const char* kFamilies[] = {"gpt2", "bert", "llama", "qwen2", "qwen3", "gemma2", "gemma3"};

std::vector<float> Forward(const FixtureFolder& folder, bool fuse = true) {
  fusenorm_model_options options = fusenorm_model_options_init();
  options.no_fuse = fuse ? 0 : 1;
  const bool typed = io::Exists(folder / "token_type_ids.npy");
  return Session(Model::Load(folder.path(), nullptr, options))
      .Forward(folder.Integers(), {},
               typed ? folder.Integers("token_type_ids.npy") : std::vector<int32_t>{});
}

double ErrorOf(const FixtureFolder& folder) {
  return ErrorAgainstExpected(folder.path(), Forward(folder));
}

std::vector<std::string> AllFixtures() {
  std::vector<std::string> names(std::begin(kFamilies), std::end(kFamilies));
  for (const auto& entry : std::filesystem::directory_iterator(FixturePath("variants"))) {
    names.push_back(entry.path().filename().string());
  }
  std::sort(names.begin(), names.end());
  return names;
}

class Fixture : public testing::TestWithParam<std::string> {};

TEST_P(Fixture, MatchesTransformersWithTheSameBitsUnfused) {
  const FixtureFolder folder(GetParam());
  const std::vector<float> output = Forward(folder);
  EXPECT_LE(ErrorAgainstExpected(folder.path(), output), kTolerance);
  EXPECT_TRUE(BytesOf(output) == BytesOf(Forward(folder, false)));
}

INSTANTIATE_TEST_SUITE_P(All, Fixture, testing::ValuesIn(AllFixtures()), [](const auto& test) {
  std::string name = test.param;
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
});

TEST(Layout, UnalignedShardsThatSplitEveryLayerLoad) {
  for (const char* family : kFamilies) {
    const FixtureFolder folder(family);
    TensorSet(folder).Save(3);
    EXPECT_LE(ErrorOf(folder), kTolerance) << family;
  }
}

TEST(Layout, ConfigMayNameTheWeightsThatAreRead) {
  const FixtureFolder folder("llama");
  folder.Set(R"("transformers_weights": "model.safetensors", "per_layer_config": {})");
  EXPECT_LE(ErrorOf(folder), kTolerance);
  TensorSet(folder).Save(3);
  folder.Set(R"("transformers_weights": "model.safetensors.index.json")");
  EXPECT_LE(ErrorOf(folder), kTolerance);
}

TEST(Layout, DecodersLoadWithoutTheirPrefix) {
  for (const std::string family : {"gpt2", "llama", "qwen2", "qwen3", "gemma2", "gemma3"}) {
    const FixtureFolder folder(family);
    TensorSet set(folder);
    set.Rename(family == "gpt2" ? "transformer." : "model.", "");
    set.Save();
    EXPECT_LE(ErrorOf(folder), kTolerance) << family;
  }
}

TEST(Layout, Gpt2SkipsItsMaskBuffers) {
  const FixtureFolder folder("gpt2");
  TensorSet set(folder);
  set.AddZeros("transformer.h.0.attn.bias", "F32", 4, {1, 1, 40, 40});
  set.AddZeros("transformer.h.1.attn.bias", "BOOL", 1, {1, 1, 40, 40});
  set.AddZeros("transformer.h.1.attn.masked_bias", "F32", 4, {});
  set.tensors["lm_head.weight"] = set.tensors.at("transformer.wte.weight");
  set.Save();
  EXPECT_LE(ErrorOf(folder), kTolerance);
}

TEST(Layout, BertLoadsWithItsPrefixOldNamesAndPretrainingHeads) {
  const FixtureFolder folder("bert");
  TensorSet set(folder);
  set.AddZeros("embeddings.position_ids", "I64", 8, {1, 40});
  set.Rename("", "bert.");
  set.AddZeros("cls.predictions.bias", "F32", 4, {37});
  set.AddZeros("cls.predictions.transform.LayerNorm.weight", "F32", 4, {20});
  set.Rename("LayerNorm.weight", "LayerNorm.gamma");
  set.Rename("LayerNorm.bias", "LayerNorm.beta");
  set.Save();
  EXPECT_LE(ErrorOf(folder), kTolerance);
}

TEST(Layout, LlamaSkipsStoredFrequencies) {
  const FixtureFolder folder("llama");
  TensorSet set(folder);
  set.AddZeros("model.layers.1.self_attn.rotary_emb.inv_freq", "F32", 4, {5});
  set.AddZeros("model.rotary_emb.inv_freq", "F32", 4, {5});
  set.Save();
  EXPECT_LE(ErrorOf(folder), kTolerance);
}

TEST(Layout, EachTensorMayHaveItsOwnType) {
  const FixtureFolder folder("llama.tied_bf16_shards");
  TensorSet set(folder);
  for (auto& [name, tensor] : set.tensors) {
    if (name.find("k_proj") == name.npos && name.find("up_proj") == name.npos) continue;
    std::string widened;
    for (size_t i = 0; i < tensor.data.size(); i += 2) {
      widened.append(2, '\0').append(tensor.data, i, 2);
    }
    tensor = {"F32", tensor.shape, widened};
  }
  set.Save();
  EXPECT_LE(ErrorOf(folder), kTolerance);
}

}  // namespace
}  // namespace fusenorm
