// Settings that are not implemented, and broken folders: each is refused with its cause.

#include "tests/support/refusal.h"

#include "fusenorm/model.hpp"
#include "tests/runtime/executor/models/tensor_set.h"
#include "tests/support/fixture_folder.h"

namespace fusenorm {
namespace {

struct Setting {
  const char* fixture;
  const char* members;  // Set in config.json.
  const char* named;    // By the message.
};

void ExpectEachRefused(std::initializer_list<Setting> settings) {
  for (const Setting& setting : settings) {
    const FixtureFolder folder(setting.fixture);
    folder.Set(setting.members);
    EXPECT_REFUSED(Model::Load(folder.path()), setting.named)
        << setting.fixture << " with " << setting.members;
  }
}

TEST(Refusal, SettingThatChangesTheMathsIsNamed) {
  ExpectEachRefused({
      {"llama", R"("model_type": "mamba")", "mamba"},
      {"llama", R"("model_type": null)", "model_type"},
      {"llama", R"("hidden_act": "mish")", "mish"},
      {"gpt2", R"("activation_function": "tanh")", "activation_function"},
      {"bert", R"("hidden_act": "relu2")", "relu2"},
      {"gemma2", R"("hidden_activation": "gelu_10")", "gelu_10"},
      {"llama", R"("rope_parameters": {"rope_type": "yarn", "factor": 4})", "yarn"},
      {"qwen2", R"("rope_scaling": {"type": "dynamic", "factor": 4})", "dynamic"},
      {"qwen3", R"("rope_scaling": {"rope_type": "longrope"})", "longrope"},
      {"gemma3", R"("rope_parameters": {"full_attention": {"rope_type": "yarn"}})", "yarn"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"("quantization_config": {"quant_method": "gptq"})", "quantization_config"},
      {"gpt2", R"("quantization_config": {"load_in_8bit": true})", "quantization_config"},
      {"gemma3.multimodal", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"gemma2", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"llama", R"("per_layer_config": {"1": {"rms_norm_eps": 1}})", "per_layer_config"},
      {"llama", R"("transformers_weights": "other.safetensors")", "transformers_weights"},
      {"gpt2", R"("transformers_weights": "model.safetensors.index.json")", "transformers_weights"},
      {"llama", R"("configuration_files": ["config.4.0.0.json"])", "configuration_files"},
      {"llama", R"("is_causal": false)", "is_causal"},
      {"gpt2", R"("is_causal": false)", "is_causal"},
      {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
      {"bert", R"("add_cross_attention": true)", "add_cross_attention"},
      {"bert", R"("is_decoder": true)", "is_decoder"},
      {"bert", R"("position_embedding_type": "relative_key")", "position_embedding_type"},
      {"qwen3", R"("layer_types": ["linear_attention", "full_attention"])", "layer_types"},
  });
}

TEST(Refusal, AdapterIsNamedWithHowToMergeIt) {
  const FixtureFolder folder("llama");
  folder.Write("adapter_config.json", R"({"peft_type": "LORA"})");
  EXPECT_REFUSED(Model::Load(folder.path()), "adapter_config.json");
  std::filesystem::remove(folder / "config.json");
  EXPECT_REFUSED(Model::Load(folder.path()), "merge_and_unload");
}

TEST(Refusal, BrokenGenerationConfigFailsOnlyTheEndIds) {
  const FixtureFolder folder("llama");
  folder.Set(R"("pad_token_id": 3, "bos_token_id": "none")");
  folder.Write("generation_config.json", "{");
  const Model model = Model::Load(folder.path());
  EXPECT_REFUSED(model.SpecialIds(FUSENORM_END_TOKEN), "generation_config.json is not valid");
  ASSERT_EQ(model.SpecialIds(FUSENORM_PAD_TOKEN).size(), 1u);
  EXPECT_EQ(model.SpecialIds(FUSENORM_PAD_TOKEN)[0], 3);
  EXPECT_TRUE(model.SpecialIds(FUSENORM_BEGIN_TOKEN).empty());
  EXPECT_REFUSED(model.SpecialIds(static_cast<fusenorm_token_role>(3)), "role is 3");
}

TEST(Refusal, ImpossibleValueIsNamed) {
  ExpectEachRefused({
      {"llama", R"("hidden_size": 1e30)", "hidden_size"},
      {"llama", R"("num_attention_heads": 0)", "num_attention_heads"},
      {"qwen3", R"("num_key_value_heads": 3)", "num_key_value_heads"},
      {"gpt2", R"("n_head": 3)", "n_head"},
      {"bert", R"("num_attention_heads": 3)", "num_attention_heads"},
      {"llama", R"("rms_norm_eps": -1)", "rms_norm_eps"},
      {"gpt2", R"("layer_norm_epsilon": NaN)", "layer_norm_epsilon"},
      {"llama", R"("rope_parameters": {"rope_theta": 0})", "rope_theta"},
      {"llama", R"("rope_scaling": {"type": "linear"})", "factor"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 0})", "factor"},
      {"gemma2", R"("sliding_window": 0)", "sliding_window"},
      {"gemma2", R"("query_pre_attn_scalar": 0)", "query_pre_attn_scalar"},
      {"gemma3", R"("layer_types": ["full_attention"])", "layer_types"},
  });
}

TEST(Refusal, ConfigThatDisagreesWithTheWeightsNamesTheTensor) {
  ExpectEachRefused({
      {"llama", R"("intermediate_size": 28)", "has shape [27, 20]"},
      {"llama", R"("vocab_size": 2000000000)", "has shape [37, 20]"},
      {"llama", R"("head_dim": 2000000000)", "q_proj.weight has shape"},
      {"llama", R"("num_hidden_layers": 3)", "layers.2."},
      {"llama", R"("num_hidden_layers": 1)", "layers.1."},
      {"gpt2", R"("n_positions": 2000000000)", "wpe.weight"},
      {"llama", R"("attention_bias": true)", "_proj.bias"},
      {"llama.biases_f16", R"("mlp_bias": false)", "_proj.bias"},
      {"gemma2", R"("tie_word_embeddings": false)", "lm_head.weight"},
  });
}

TEST(Refusal, AbsurdDepthFailsBeforeItIsAllocated) {
  ExpectEachRefused({
      {"llama", R"("num_hidden_layers": 2000000000)", "layers"},
      {"bert", R"("num_hidden_layers": 2000000000)", "layer"},
      {"gpt2", R"("n_layer": 2000000000)", "h.2."},
  });
}

TEST(Refusal, OddTensorIsNamed) {
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  const FixtureFolder folder("llama");
  TensorSet set(folder);
  const auto save_and_load = [&] {
    set.Save();
    Model::Load(folder.path());
  };
  set.AddZeros(name + "_scale", "F32", 4, {1});
  EXPECT_REFUSED(save_and_load(), name + "_scale");
  set.tensors.erase(name + "_scale");
  set.tensors.at(name).shape = {20, 27};
  EXPECT_REFUSED(save_and_load(), name + " has shape [20, 27]");
  set.AddZeros(name, "I8", 1, {27, 20});
  EXPECT_REFUSED(save_and_load(), "I8");
  set.tensors.erase(name);
  EXPECT_REFUSED(save_and_load(), name);
}

TEST(Refusal, BrokenDownloadIsABadFile) {
  const FixtureFolder folder("gpt2");
  const auto expect_bad_file = [&](const char* cause) {
    fusenorm_model* model = nullptr;
    EXPECT_EQ(fusenorm_model_load(folder.path().c_str(), nullptr, nullptr, &model),
              FUSENORM_BAD_FILE);
    EXPECT_THAT(fusenorm_last_error(), testing::HasSubstr(cause));
    EXPECT_EQ(model, nullptr);
  };
  std::filesystem::resize_file(folder / "model.safetensors", 9000);
  expect_bad_file("model.safetensors is truncated");
  folder.Write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  expect_bad_file("Git LFS pointer");
  std::filesystem::rename(folder / "model.safetensors", folder / "pytorch_model.bin");
  expect_bad_file("pytorch_model.bin");
  folder.Write("config.json", "{\"model_type\": \"gp");
  expect_bad_file("config.json is not valid");
}

}  // namespace
}  // namespace fusenorm
