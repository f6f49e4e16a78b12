// Each format against ggml's own dequantizer, at every code.

#include <algorithm>

#include "fusenorm/product.hpp"
#include "runtime/hosts/llama/weight_types.h"
#include "tests/runtime/hosts/llama/host.h"

namespace fusenorm::test {
namespace {

std::optional<fusenorm_type> OursFor(ggml_type theirs) {
  llama::ggml.type_name.pointer = [](llama::TypeNumber type) {
    return ggml_type_name(static_cast<ggml_type>(type));
  };
  llama::ggml.type_size.pointer = [](llama::TypeNumber type) {
    return ggml_type_size(static_cast<ggml_type>(type));
  };
  llama::ggml.blck_size.pointer = [](llama::TypeNumber type) {
    return ggml_blck_size(static_cast<ggml_type>(type));
  };
  return llama::WeightTypeOf(static_cast<llama::TypeNumber>(theirs));
}

// Every value of each byte, with each value of two bits of every other. No code spans more.
TEST(Formats, MeanWhatGgmlSaysAtEveryCode) {
  std::mt19937 random(1);
  size_t formats = 0;
  for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
    const auto theirs = static_cast<ggml_type>(index);
    const std::optional<fusenorm_type> type = OursFor(theirs);
    if (!type || !ggml_is_quantized(theirs)) continue;
    ++formats;
    const size_t size = ggml_type_size(theirs), values = ggml_blck_size(theirs);
    Bytes blocks;
    for (size_t i = 0; i < size * 256 * 4; ++i) {
      for (size_t at = 0; at < size; ++at)
        blocks.push_back(static_cast<char>(at == i / 1024 ? i : i / 256 % 4 * 0x55));
    }
    for (size_t i = 0; i < size * 20'000; ++i) blocks.push_back(static_cast<char>(random()));
    const size_t count = blocks.size() / size;
    Floats expected(count * values), ours(count * values);
    ggml_get_type_traits(theirs)->to_float(blocks.data(), expected.data(), std::ssize(expected));
    const fusenorm_matrix matrix = fusenorm_matrix_of(Input(blocks.data(), *type), 1, ours.size());
    Check(fusenorm_unpack(&matrix, 0, 1, Output(ours.data()), nullptr));
    const auto [mine, its] = std::ranges::mismatch(ours, expected, [](float a, float b) {
      return a == b || (!std::isfinite(a) && !std::isfinite(b));
    });
    if (mine != ours.end()) FAIL() << ggml_type_name(theirs) << " has " << *mine << " for " << *its;
  }
  EXPECT_EQ(formats, 20u);
}

TEST(Formats, AreMultipliedAsGgmlWould) {
  for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
    const auto type = static_cast<ggml_type>(index);
    if (!OursFor(type)) continue;
    for (const int64_t rows : {1, 3, 21}) {
      const auto result = [&](bool plugged) {
        Host host(plugged);
        ggml_tensor* weights = host.Leaf(type, 512, 48);
        return host.Run(
            {ggml_mul_mat(host.ctx(), weights, host.Leaf(GGML_TYPE_F32, 512, rows))})[0];
      };
      EXPECT_LT(RelativeError(result(true), result(false)), 0.005) << ggml_type_name(type);
    }
  }
}

}  // namespace
}  // namespace fusenorm::test
