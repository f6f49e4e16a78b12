// Whole models give the golden hashes on every target, whole, in chunks and on any threads. Their
// prompts span three key blocks, and their last tokens are decoded with the keys split.

#include <algorithm>

#include "tests/runtime/executor/models/transformer_reference.h"
#include "tests/support/fixture_folder.h"
#include "tests/support/golden_hashes.h"

namespace fusenorm::test {
namespace {

constexpr size_t kTokens = 270;

// Runs `forward(session, first, count)` over the tokens both ways, and adds the result to the hash.
template <class Forward>
uint64_t HashOfModel(uint64_t hash, const Model& model, size_t tokens, const Forward& forward) {
  Session alone(model, nullptr, tokens);
  const std::vector<float> whole = forward(alone, 0, tokens);
  EagerPool pool(5);
  Session shared(model, &pool, tokens);
  std::vector<float> joined;
  for (size_t first = 0; first < tokens;) {
    const size_t left = tokens - first;
    const size_t count = model.info().causal == 0 ? left
                         : left <= 3              ? 1
                                                  : std::min<size_t>(left - 3, 131);
    const std::vector<float> piece = forward(shared, first, count);
    joined.insert(joined.end(), piece.begin(), piece.end());
    first += count;
  }
  EXPECT_TRUE(SameBits(joined, whole));
  return Hash(hash, Encode(FUSENORM_F32, whole));
}

TEST(SameBits, EveryFamily) {
  Seeded random(kFamiliesHash.seed);
  uint64_t hash = kEmptyHash;
  for (const char* family : {"gpt2", "bert", "llama", "qwen2", "qwen3", "gemma2", "gemma3"}) {
    SCOPED_TRACE(family);
    const Model model = Model::Load(FixturePath(family));
    std::vector<int32_t> ids(std::min(kTokens, model.info().max_positions));
    for (int32_t& id : ids) id = static_cast<int32_t>(random.Below(model.info().vocabulary));
    hash = HashOfModel(hash, model, ids.size(), [&](Session& session, size_t first, size_t count) {
      return session.Forward({&ids[first], count});
    });
  }
  ExpectGolden(kFamiliesHash, hash);
}

TEST(SameBits, ADecoderAndAnEncoderInFloat32AndInQ8) {
  for (const bool quantized : {false, true}) {
    const Golden& golden = kBlocksHashes[quantized ? 1 : 0];
    Seeded random(golden.seed);
    fusenorm_model_options options = fusenorm_model_options_init();
    options.weights = quantized ? "q8_0" : nullptr;
    uint64_t hash = kEmptyHash;
    for (const bool causal : {true, false}) {
      fusenorm_block_config config = exact::SmallConfig(causal);
      config.hidden = config.head_dim = 32;
      config.intermediate = 64;
      config.heads = 2;
      config.kv_heads = 1;
      config.placement = causal ? FUSENORM_PRE_NORM : FUSENORM_POST_NORM;
      config.norm = causal ? FUSENORM_RMS_NORM : FUSENORM_LAYER_NORM;
      config.activation = causal ? FUSENORM_SILU : FUSENORM_GELU;
      const Model model = exact::Stack(config, 2, FUSENORM_BF16, /*gated=*/causal).Build(options);
      const std::vector<float> x = Noise(random, FUSENORM_F32, kTokens * config.hidden).values;
      hash = HashOfModel(hash, model, kTokens, [&](Session& session, size_t first, size_t count) {
        return session.ForwardHidden({&x[first * config.hidden], count * config.hidden});
      });
    }
    ExpectGolden(golden, hash);
  }
}

}  // namespace
}  // namespace fusenorm::test
