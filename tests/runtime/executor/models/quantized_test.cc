// Models whose weights are quantized while they load.

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <regex>

#include "tests/runtime/executor/models/transformer_reference.h"

namespace fusenorm {
namespace {

using exact::Stack;
using testing::HasSubstr;
using testing::Not;

fusenorm_model_options Q8(bool no_fuse = false) {
  fusenorm_model_options options = fusenorm_model_options_init();
  options.weights = "q8_0";
  options.no_fuse = no_fuse ? 1 : 0;
  return options;
}

fusenorm_block_config Config(fusenorm_placement placement, size_t head_dim = 32,
                             size_t intermediate = 96) {
  fusenorm_block_config config = exact::SmallConfig(/*causal=*/placement == FUSENORM_PRE_NORM);
  config.placement = placement;
  config.hidden = 64;
  config.intermediate = intermediate;
  config.heads = config.kv_heads = 2;
  config.head_dim = head_dim;
  return config;
}

std::vector<float> Hidden(size_t tokens) {
  std::mt19937 random(tokens);
  return Uniform(random, tokens * 64);
}

TEST(Quantized, BlocksStayNearFloat64AndKeepTheirBitsUnfused) {
  for (int options = 0; options < 16; ++options) {
    const auto has = [&](int bit) { return (options >> bit & 1) != 0; };
    const Stack stack(
        Config(has(0) ? FUSENORM_PRE_NORM : FUSENORM_POST_NORM, has(1) ? 32 : 16, has(2) ? 96 : 50),
        2, static_cast<fusenorm_type>(options % 3), /*gated=*/has(3));
    const std::vector<float> x = Hidden(11);
    const std::vector<float> y = Session(stack.Build(Q8()), nullptr, 11).ForwardHidden(x);
    const exact::Doubles expected = stack.Forward({x.begin(), x.end()});
    double errors = 0, squares = 0;
    for (size_t i = 0; i < y.size(); ++i) {
      errors += std::pow(y[i] - expected[i], 2);
      squares += std::pow(expected[i], 2);
    }
    // Each of 8 products in a row is within about 0.006, and attention magnifies that.
    EXPECT_THAT(std::sqrt(errors / squares), testing::AllOf(testing::Gt(0.002), testing::Lt(0.04)))
        << options;
    EXPECT_TRUE(
        SameBits(y, Session(stack.Build(Q8(/*no_fuse=*/true)), nullptr, 11).ForwardHidden(x)));
  }
}

// GoogleTest's own regular expressions differ between systems.
bool GraphHas(const Model& model, const char* pattern) {
  return std::regex_search(model.info().graph, std::regex(pattern));
}

TEST(Quantized, NoFloatRowLiesBetweenANormAndTheBlocksLastProduct) {
  const Model model = Stack(Config(FUSENORM_PRE_NORM), 1, FUSENORM_F32, /*gated=*/true).Build(Q8());
  EXPECT_THAT(model.info().graph, Not(HasSubstr("quantize(")));
  EXPECT_TRUE(GraphHas(model, "= add_norm.* to q8_0\n.*= matmul.* gated gelu to q8_0\n"));
}

TEST(Quantized, APostNormWritesFloatsForTheResidualAndQ8ForTheProduct) {
  const Model model =
      Stack(Config(FUSENORM_POST_NORM), 1, FUSENORM_F32, /*gated=*/false).Build(Q8());
  EXPECT_TRUE(GraphHas(model, "%[0-9]+, %[0-9]+ = add_norm.* to q8_0\n"));
}

TEST(Quantized, AMatrixWhoseDepth32DoesNotDivideStaysFloat) {
  const Stack stack(Config(FUSENORM_PRE_NORM, 32, /*intermediate=*/50), 1, FUSENORM_BF16,
                    /*gated=*/false);
  EXPECT_THAT(stack.Build(Q8()).info().graph, HasSubstr("cols=50 q8_0 bias gelu\n"));
  EXPECT_THAT(stack.Build(Q8()).info().graph, HasSubstr("cols=64 bf16 bias\n"));
  EXPECT_THAT(stack.Build().info().graph, Not(HasSubstr("q8_0")));
}

TEST(Quantized, ANaNRowStaysNaN) {
  const Stack stack(Config(FUSENORM_PRE_NORM), 2, FUSENORM_F32, /*gated=*/true);
  std::vector<float> x = Hidden(5);
  x[3 * 64 + 7] = NAN;
  const std::vector<float> y = Session(stack.Build(Q8()), nullptr, 5).ForwardHidden(x);
  for (size_t i = 0; i < y.size(); ++i) ASSERT_EQ(std::isnan(y[i]), i >= 3 * 64) << i;
}

TEST(Quantized, WeightsThatAreNotFiniteAndUnknownTypesAreRefusedByName) {
  const fusenorm_block_config config = Config(FUSENORM_PRE_NORM);
  const Stack stack(config, 2, FUSENORM_F32, /*gated=*/true);
  std::vector<fusenorm_block_weights> blocks = stack.Weights();
  std::vector<float> key(64 * 64, 1);
  blocks[1].key.weight = Input(key.data());
  for (const float bad : {NAN, INFINITY}) {
    key[5 * 64 + 9] = bad;
    EXPECT_TRUE(Refused([&] { Model::FromBlocks(config, blocks, nullptr, Q8()); },
                        "blocks[1].key.weight[5, 9] is"));
  }
  fusenorm_model_options options = Q8();
  options.weights = "q4_0";
  EXPECT_TRUE(Refused([&] { stack.Build(options); }, "weights is \"q4_0\""));
  EXPECT_TRUE(
      Refused([&] { Model::Load(FUSENORM_FIXTURES "/llama", nullptr, options); }, "weights is"));
}

// A program built when the struct ended at no_fuse may have anything in the padding after that.
TEST(Quantized, AShorterOptionsStructDoesNotQuantize) {
  fusenorm_model_options options;
  std::memset(&options, 0xFF, sizeof(options));
  options.size = offsetof(fusenorm_model_options, weights);
  options.no_fuse = 0;
  const Stack stack(Config(FUSENORM_PRE_NORM), 1, FUSENORM_F32, /*gated=*/true);
  EXPECT_THAT(stack.Build(options).info().graph, Not(HasSubstr("q8_0")));
}

}  // namespace
}  // namespace fusenorm
