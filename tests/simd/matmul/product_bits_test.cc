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

TEST(Product, EachTypeOfWeightsHasItsGoldenHash) {
  constexpr size_t kOutputs = 40, kInputs = 768, kRows = 14;
  for (const Golden& golden : kWeightTypeHashes) {
    const auto type = static_cast<fusenorm_type>(golden.seed);
    Seeded random(golden.seed);
    const Bytes dense = FiniteValues(random, type, kOutputs * kInputs);
    const PackedMatrix weights(type, kOutputs, kInputs, Input(dense.data(), type));
    const Bytes x = RandomValues(random, FUSENORM_F32, kRows * kInputs);
    Bytes y(kRows * kOutputs * sizeof(float));
    fusenorm_product_args args = fusenorm_product_args_init(weights, kRows);
    args.x = Input(x.data(), FUSENORM_F32);
    args.y = Output(y.data(), FUSENORM_F32);
    fusenorm::Run(args);
    ExpectGolden(golden, Hash(kEmptyHash, y));
  }
}

}  // namespace
}  // namespace fusenorm::test
