// Blocks over a caller's weights, through the public API.

#include <cmath>
#include <cstring>

#include "tests/runtime/executor/models/transformer_reference.h"

namespace fusenorm {
namespace {

using exact::SmallConfig;
using exact::Stack;

std::vector<float> Hidden(size_t tokens, const fusenorm_block_config& config) {
  std::mt19937 random(tokens);
  return Uniform(random, tokens * config.hidden);
}

TEST(Blocks, MatchFloat64WithEveryOption) {
  for (int options = 0; options < 32; ++options) {
    const auto has = [&](int bit) { return (options >> bit & 1) != 0; };
    fusenorm_block_config config = SmallConfig(/*causal=*/has(0));
    config.placement = has(1) ? FUSENORM_POST_NORM : FUSENORM_PRE_NORM;
    config.norm = has(2) ? FUSENORM_RMS_NORM : FUSENORM_LAYER_NORM;
    config.activation = static_cast<fusenorm_activation>(options % 5);
    config.rope_theta = has(3) ? 100 : 0;
    config.head_dim = has(3) ? 18 : 7;
    config.sliding_window = has(0) && has(3) ? 3 : 0;
    const Stack stack(config, 1 + options % 3, static_cast<fusenorm_type>(options / 3 % 3), has(4));
    const std::vector<float> x = Hidden(8, config);
    EXPECT_TRUE(Close(Session(stack.Build(), nullptr, 8).ForwardHidden(x),
                      stack.Forward({x.begin(), x.end()}), 5e-5))
        << options;
  }
}

TEST(Blocks, ZerosInTheConfigMeanTheDocumentedDefaults) {
  fusenorm_block_config config = SmallConfig(/*causal=*/false);
  config.heads = config.kv_heads = 3;
  config.head_dim = 7;
  config.eps = 1e-5f;
  config.rope_theta = 0;
  config.placement = FUSENORM_POST_NORM;
  const Stack stack(config, 1, FUSENORM_F32, /*gated=*/false);
  config.kv_heads = config.head_dim = 0;
  config.eps = 0;
  const std::vector<float> x = Hidden(3, config);
  EXPECT_TRUE(SameBits(Session(Model::FromBlocks(config, stack.Weights())).ForwardHidden(x),
                       Session(stack.Build()).ForwardHidden(x)));
}

TEST(Blocks, CopyStridedWeightsSoTheCallerMayReuseThem) {
  const fusenorm_block_config config = SmallConfig(/*causal=*/true);
  const Stack stack(config, 1, FUSENORM_F32, /*gated=*/true);
  std::vector<fusenorm_block_weights> weights = stack.Weights();
  const std::vector<float> x = Hidden(4, config);
  const std::vector<float> expected = Session(Model::FromBlocks(config, weights)).ForwardHidden(x);

  const size_t stride = config.hidden + 3;
  std::vector<float> up(config.intermediate * stride, NAN);
  for (size_t row = 0; row < config.intermediate; ++row) {
    std::memcpy(&up[row * stride],
                static_cast<const float*>(weights[0].up.weight.data) + row * config.hidden,
                config.hidden * sizeof(float));
  }
  weights[0].up.weight = Input(up.data(), stride * sizeof(float));
  const Model model = Model::FromBlocks(config, weights);
  up.assign(up.size(), NAN);
  EXPECT_TRUE(SameBits(Session(model).ForwardHidden(x), expected));
}

TEST(Blocks, RunInPlaceAcrossPasses) {
  fusenorm_block_config config = SmallConfig(/*causal=*/true);
  config.sliding_window = 4;
  const Model model = Stack(config, 1, FUSENORM_BF16, /*gated=*/true).Build();
  std::vector<float> x = Hidden(530, config);
  const std::vector<float> expected = Session(model).ForwardHidden(x);
  fusenorm_step step = fusenorm_step_init();
  step.tokens = 530;
  step.hidden = step.output = x.data();
  step.output_floats = x.size();
  Session(model).Run(step);
  EXPECT_TRUE(SameBits(x, expected));
}

// A row of padding that copies a token has that token's query and keys, and so its result.
TEST(Blocks, PaddingSeesItsSequenceAndChangesNoOtherRow) {
  fusenorm_block_config config = SmallConfig(/*causal=*/false);
  config.rope_theta = 0;
  const Stack stack(config, 2, FUSENORM_F32, /*gated=*/false);
  Session session(stack.Build());
  const size_t lengths[] = {9, 300, 140, 400};
  size_t unpadded[] = {1, 131, 140, 7};
  std::vector<float> x, expected;
  for (size_t i = 0; i < std::size(lengths); ++i) {
    const std::vector<float> tokens = Hidden(unpadded[i], config);
    const std::vector<float> alone = session.ForwardHidden(tokens);
    for (size_t j = 0; j < lengths[i] * config.hidden; ++j) {
      x.push_back(tokens[j % tokens.size()]);
      expected.push_back(alone[j % tokens.size()]);
    }
  }
  fusenorm_step step = fusenorm_step_init();
  step.tokens = x.size() / config.hidden;
  step.hidden = step.output = x.data();
  step.output_floats = x.size();
  step.lengths = lengths;
  step.sequences = std::size(lengths);
  step.unpadded = unpadded;
  session.Run(step);
  EXPECT_TRUE(SameBits(x, expected));
  for (const size_t wrong : {0, 141}) {
    unpadded[2] = wrong;
    EXPECT_TRUE(Refused([&] { session.Run(step); }, "step.unpadded[2]"));
  }
  step.sequences = 1;
  step.tokens = lengths[0];
  Session decoder(Stack(SmallConfig(/*causal=*/true), 1, FUSENORM_F32, /*gated=*/false).Build());
  EXPECT_TRUE(Refused([&] { decoder.Run(step); }, "step.unpadded is given"));
}

TEST(Blocks, ABadConfigOrWeightIsRefusedByName) {
  using Config = fusenorm_block_config;
  using Block = fusenorm_block_weights;
  const std::pair<const char*, void (*)(Config&, Block&)> cases[] = {
      {"config.size", [](Config& c, Block&) { c.size = 0; }},
      {"config.hidden", [](Config& c, Block&) { c.hidden = 0; }},
      {"config.intermediate", [](Config& c, Block&) { c.intermediate = SIZE_MAX; }},
      {"config.heads", [](Config& c, Block&) { c.heads = 0; }},
      {"give head_dim", [](Config& c, Block&) { c.head_dim = 0; }},
      {"config.kv_heads", [](Config& c, Block&) { c.kv_heads = 3; }},
      {"must be even", [](Config& c, Block&) { c.head_dim = 5; }},
      {"config.placement", [](Config& c, Block&) { c.placement = fusenorm_placement{2}; }},
      {"config.norm", [](Config& c, Block&) { c.norm = fusenorm_kind{-1}; }},
      {"config.activation", [](Config& c, Block&) { c.activation = fusenorm_activation{5}; }},
      {"config.eps", [](Config& c, Block&) { c.eps = NAN; }},
      {"config.rope_theta", [](Config& c, Block&) { c.rope_theta = -1; }},
      {"config.sliding_window", [](Config& c, Block&) { c.sliding_window = 2; }},
      {"blocks[1].size", [](Config&, Block& b) { b.size = 0; }},
      {"blocks[1].key.weight.data", [](Config&, Block& b) { b.key.weight.data = nullptr; }},
      {"blocks[1].gate.weight.data", [](Config&, Block& b) { b.gate.bias = b.up.bias; }},
      {"blocks[1].up.weight.stride", [](Config&, Block& b) { b.up.weight.stride = 4; }},
      {"blocks[1].down.bias.type", [](Config&, Block& b) { b.down.bias.type = FUSENORM_I8; }},
  };
  const Stack stack(SmallConfig(/*causal=*/false), 2, FUSENORM_F32, /*gated=*/false);
  for (const auto& [words, spoil] : cases) {
    Config config = SmallConfig(/*causal=*/false);
    std::vector<Block> weights = stack.Weights();
    spoil(config, weights[1]);
    EXPECT_TRUE(Refused([&] { Model::FromBlocks(config, weights); }, words)) << words;
  }
  EXPECT_TRUE(Refused([] { Model::FromBlocks(SmallConfig(false), {}); }, "count is 0"));
}

}  // namespace
}  // namespace fusenorm
