// Inputs too large for an emulator: past the cache, and past 2^32 elements.

#include <gtest/gtest.h>

#include <cstring>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

// Repeats a few checked rows until there are `rows`, runs them in one call, and compares each.
void ExpectRepeatedRowsKeepTheirBits(const Problem& few, size_t rows, bool in_place) {
  const Outputs expected = Solve(few);
  ASSERT_EQ(Violation(few, expected), "");
  const fusenorm_type type = few.x.type;
  const size_t bytes = rows * RowBytes(type, few.cols);
  const Bytes pattern = Encode(type, few.x.values);
  const GuardedBuffer x(bytes, false);
  const GuardedBuffer y(in_place ? 1 : bytes, false);
  for (size_t at = 0; at < bytes; at += pattern.size()) {
    std::memcpy(x.data() + at, pattern.data(), std::min(pattern.size(), bytes - at));
  }
  const PlacedRows weight(few.weight, few.cols, {});
  fusenorm_args args = fusenorm_args_init(few.kind, rows, few.cols, few.eps);
  args.x = Input(x.data(), type);
  args.weight = weight.input();
  uint8_t* result = in_place ? x.data() : y.data();
  args.y = Output(result, type);
  fusenorm::Run(args, ThreadPool(2));
  for (size_t at = 0; at < bytes; at += pattern.size()) {
    const size_t length = std::min(pattern.size(), bytes - at);
    ASSERT_EQ(std::memcmp(result + at, expected.y.data(), length), 0) << "near byte " << at;
  }
}

Problem SevenRows(fusenorm_kind kind, fusenorm_type type) {
  Seeded random(1);
  Problem problem{kind, 4096, Noise(random, type, 7 * 4096, 0.5)};
  problem.weight = Noise(random, type, 4096);
  problem.y_type = type;
  return problem;
}

TEST(LargeInput, CallLargerThanTheCacheHasEachRowsBits) {
  ExpectRepeatedRowsKeepTheirBits(SevenRows(FUSENORM_LAYER_NORM, FUSENORM_F32), 1100, false);
}

// Takes 8.6 GB. Run by `./dev test huge`.
TEST(LargeInput, DISABLED_CallOfMoreThanTwoToThe32ElementsHasEachRowsBits) {
  ExpectRepeatedRowsKeepTheirBits(SevenRows(FUSENORM_RMS_NORM, FUSENORM_BF16), (1 << 20) + 9, true);
}

}  // namespace
}  // namespace fusenorm::test
