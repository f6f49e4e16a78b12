// f16 and bf16 conversions, exhaustively, through each path that has its own.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

constexpr size_t kCols = 1024;

class Conversion : public testing::TestWithParam<fusenorm_type> {
 protected:
  static Bytes EveryPattern() {
    Bytes bytes;
    for (int bits = 0; bits < 65536; ++bits) {
      bytes.push_back(bits & 0xFF);
      bytes.push_back(bits >> 8);
    }
    return bytes;
  }

  // Every value, every tie between two, and the float32 on each side of each tie.
  static std::vector<float> ValuesAndTies(fusenorm_type type) {
    const std::vector<float> exact = Decode(type, EveryPattern());
    std::vector<float> values;
    for (size_t i = 0; i < exact.size(); ++i) {
      const size_t next = (i + 1) % exact.size();
      const float step = std::isinf(exact[next]) ? exact[i] - exact[i - 1] : exact[next] - exact[i];
      const auto tie = std::bit_cast<uint32_t>(exact[i] + step / 2);
      values.insert(values.end(), {exact[i], std::bit_cast<float>(tie - 1),
                                   std::bit_cast<float>(tie), std::bit_cast<float>(tie + 1)});
    }
    for (const uint32_t nan : {0x7F800001u, 0x7FFFFFFFu, 0xFFFF8000u, 0xFF808000u}) {
      values.insert(values.end(), kCols / 4, std::bit_cast<float>(nan));
    }
    return values;
  }

  // RMSNorm of ones makes z exactly 1, so y is the weight, converted. Returns the last row.
  static Bytes ThroughWeight(const void* weight, fusenorm_type weight_type, size_t count,
                             fusenorm_type x_type, fusenorm_type y_type, size_t rows) {
    const Bytes ones = Encode(x_type, std::vector<float>(rows * kCols, 1));
    Bytes y(RowBytes(y_type, rows * kCols));
    Bytes converted;
    for (size_t i = 0; i < count; i += kCols) {
      fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, rows, kCols, 0);
      args.x = Input(ones.data(), x_type);
      args.weight = Input(static_cast<const char*>(weight) + RowBytes(weight_type, i), weight_type);
      args.y = Output(y.data(), y_type);
      fusenorm::Run(args);
      converted.insert(converted.end(), y.end() - RowBytes(y_type, kCols), y.end());
    }
    return Canonical(y_type, converted);
  }
};

TEST_P(Conversion, EveryValueWidensExactly) {
  const fusenorm_type type = GetParam();
  const Bytes patterns = EveryPattern();
  EXPECT_TRUE(ThroughWeight(patterns.data(), type, 65536, FUSENORM_F32, FUSENORM_F32, 1) ==
              Encode(FUSENORM_F32, Decode(type, patterns)));
  EXPECT_TRUE(ThroughWeight(patterns.data(), type, 65536, type, type, 1) ==
              Canonical(type, patterns));
}

TEST_P(Conversion, EveryTieNarrowsToEven) {
  const fusenorm_type type = GetParam();
  const std::vector<float> values = ValuesAndTies(type);
  const Bytes expected = Encode(type, values);
  EXPECT_TRUE(ThroughWeight(values.data(), FUSENORM_F32, values.size(), FUSENORM_F32, type, 1) ==
              expected);
  EXPECT_TRUE(ThroughWeight(values.data(), FUSENORM_F32, values.size(), type, type, 4) == expected);
}

// Rows too short for a vector widen their statistics one value at a time.
TEST_P(Conversion, EveryValueIsItsOwnMeanInAGroupOfOne) {
  const fusenorm_type type = GetParam();
  const Bytes x = EveryPattern();
  Bytes y(x.size());
  std::vector<float> mean(65536);
  fusenorm_args args = fusenorm_args_init(FUSENORM_LAYER_NORM, mean.size(), 1, 0);
  args.x = Input(x.data(), type);
  args.y = Output(y.data(), type);
  args.mean = mean.data();
  fusenorm::Run(args);
  const std::vector<float> expected = Decode(type, x);
  for (size_t i = 0; i < mean.size(); ++i) {
    if (std::isfinite(expected[i]) ? mean[i] != expected[i] : !std::isnan(mean[i])) FAIL() << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Types, Conversion, testing::Values(FUSENORM_BF16, FUSENORM_F16));

}  // namespace
}  // namespace fusenorm::test
