// A hash of the product's results for each type of weights, so that a change of bits shows which.

#include "tests/support/golden_hashes.h"
#include "tests/support/product_problem.h"

namespace fusenorm::test {
namespace {

// Random bytes without the bit that any scale needs to be Inf or NaN.
Bytes FiniteValues(Seeded& random, fusenorm_type type, size_t count) {
  if (ValuesTogether(type) == 1) return RandomValues(random, type, count);
  Bytes bytes(BytesOf(type, count));
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.Next() & 0xBF);
  return bytes;
}

constexpr size_t kOutputs = 40, kInputs = 768, kRows = 14;

TEST(Product, EachTypeOfWeightsHasItsGoldenHash) {
  EXPECT_EQ(std::size(kWeightTypeHashes), std::size(kFloatTypes) + Formats().size());
  for (const Golden& golden : kWeightTypeHashes) {
    const auto type = static_cast<fusenorm_type>(golden.seed);
    Seeded random(golden.seed);
    const Bytes dense = FiniteValues(random, type, kOutputs * kInputs);
    const PackedMatrix weights(type, kOutputs, kInputs, Input(dense.data(), type));
    const Bytes x = RandomValues(random, FUSENORM_F32, kRows * kInputs);
    ExpectGolden(golden, Hash(kEmptyHash, Multiply(weights, kRows, Input(x.data(), FUSENORM_F32))));
  }
}

// A few rows take other kernels than many, and so do outputs that fill no vector.
TEST(Product, ARowHasTheSameBitsAmongAnyOthers) {
  for (const Golden& golden : kWeightTypeHashes) {
    const auto type = static_cast<fusenorm_type>(golden.seed);
    Seeded random(golden.seed);
    const Bytes dense = FiniteValues(random, type, 32 * kInputs);
    const Bytes x = RandomValues(random, FUSENORM_F32, 19 * kInputs);
    for (const size_t outputs : {32, 7}) {
      const fusenorm_matrix weights =
          fusenorm_matrix_of(Input(dense.data(), type), outputs, kInputs);
      const Bytes all = Multiply(&weights, 19, Input(x.data(), FUSENORM_F32));
      for (size_t rows = 1; rows <= 7; ++rows) {
        const Bytes some = Multiply(&weights, rows, Input(x.data(), FUSENORM_F32));
        EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << type << ", " << rows;
      }
    }
  }
}

}  // namespace
}  // namespace fusenorm::test
