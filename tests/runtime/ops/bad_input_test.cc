// Each wrong argument gives an error that names it, before anything is written.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "fusenorm/fusenorm.hpp"
#include "tests/support/float_modes.h"
#include "tests/support/matrix.h"

namespace fusenorm::test {
namespace {

using testing::Each;
using testing::HasSubstr;

class BadInput : public testing::Test {
 protected:
  static constexpr size_t kRows = 4;
  static constexpr size_t kCols = 48;
  static constexpr float kUntouched = 7;

  // Buffers lie one after another in `memory_`, so that any write shows.
  float* Buffer(size_t index) { return &memory_[index * 2 * kRows * kCols]; }

  fusenorm_args Good() {
    fusenorm_args args = fusenorm_args_init(FUSENORM_LAYER_NORM, kRows, kCols, 1e-5f);
    args.x = Input(Buffer(0));
    args.residual = Input(Buffer(1));
    args.weight = Input(Buffer(2));
    args.sum = Output(Buffer(3));
    args.y = Output(Buffer(4));
    return args;
  }

  void ExpectRefused(fusenorm_status status, const char* message) {
    EXPECT_EQ(status, FUSENORM_INVALID_ARGUMENT) << message;
    EXPECT_THAT(fusenorm_last_error(), HasSubstr(message));
    EXPECT_THAT(memory_, Each(kUntouched)) << message;
  }

  std::vector<float> memory_ = std::vector<float>(12 * kRows * kCols, kUntouched);
};

#define EXPECT_REFUSED(change, message)                   \
  do {                                                    \
    fusenorm_args a = Good();                             \
    change;                                               \
    ExpectRefused(fusenorm_run(&a, nullptr), message);    \
    ExpectRefused(fusenorm_run_shard(&a, 1, 2), message); \
  } while (false)

TEST_F(BadInput, NullOrMisalignedPointers) {
  ExpectRefused(fusenorm_run(nullptr, nullptr), "args is null");
  EXPECT_REFUSED(a.x.data = nullptr, "x.data is null");
  EXPECT_REFUSED(a.y.data = nullptr, "y.data is null");
  char* odd = reinterpret_cast<char*>(Buffer(5)) + 1;
  EXPECT_REFUSED(a.x.data = odd, "x is misaligned");
  EXPECT_REFUSED(a.bias = Input(odd, FUSENORM_BF16), "bias is misaligned");
  EXPECT_REFUSED(a.sum.data = odd + 1, "sum is misaligned");
  EXPECT_REFUSED(a.inv_std = reinterpret_cast<float*>(odd), "inv_std is misaligned");
}

TEST_F(BadInput, UnknownKindsAndTypes) {
  EXPECT_REFUSED(a.kind = static_cast<fusenorm_kind>(3), "kind is 3");
  EXPECT_REFUSED(a.x_weight = a.x, "x_norm is 0");
  EXPECT_REFUSED((a.x_norm = 1, a.x_scale = 2), "x_norm is set");
  EXPECT_REFUSED((a.scale = a.x, a.groups = a.cols), "take whole rows");
  EXPECT_REFUSED((a.shift = a.x, a.sample_rows = 99), "sample_rows is 99");
  EXPECT_REFUSED(a.scale.data = a.y.data, "y overlaps scale");
  EXPECT_REFUSED(a.x.type = FUSENORM_I8, "x.type is 3");
  EXPECT_REFUSED(a.weight.type = static_cast<fusenorm_type>(-1), "weight.type is -1");
  EXPECT_REFUSED(a.sum.type = FUSENORM_Q8_0, "sum.type is 4");
  EXPECT_REFUSED(a.y.type = static_cast<fusenorm_type>(99), "y.type is 99");
  EXPECT_REFUSED(a.gate_position = static_cast<fusenorm_gate_position>(5), "gate_position is 5");
}

TEST_F(BadInput, Strides) {
  EXPECT_REFUSED(a.x.stride = kCols, "x.stride is 48 bytes, shorter than a row of 192");
  EXPECT_REFUSED(a.y.stride = 194, "y.stride is 194 bytes, which leaves rows misaligned");
}

TEST_F(BadInput, SizesThatOverflow) {
  EXPECT_REFUSED(a.rows = SIZE_MAX / 2, "size of x overflows");
  EXPECT_REFUSED(a.cols = size_t{1} << 62, "size of x overflows");
  EXPECT_REFUSED(a.residual.stride = static_cast<size_t>(-192), "size of residual overflows");
}

TEST_F(BadInput, Numbers) {
  EXPECT_REFUSED(a.eps = -1e-5f, "eps is -1e-05");
  EXPECT_REFUSED(a.eps = NAN, "eps is nan");
  EXPECT_REFUSED(a.eps = INFINITY, "eps is inf");
  EXPECT_REFUSED(a.x_scale = NAN, "x_scale is nan");
  EXPECT_REFUSED(a.weight_offset = INFINITY, "weight_offset is inf");
}

TEST_F(BadInput, ChecksIgnoreTheCallersFloatMode) {
  const auto run = [](const fusenorm_args& args) {
    const OddFloatMode mode;
    return fusenorm_run(&args, nullptr);
  };
  fusenorm_args args = Good();
  for (const float eps : {NAN, -1e-40f}) {
    args.eps = eps;
    ExpectRefused(run(args), "eps is");
  }
  const std::vector<fusenorm_moments> of_nan_rows(kRows, {kCols, NAN, NAN});
  args = Good();
  args.moments = of_nan_rows.data();
  EXPECT_EQ(run(args), FUSENORM_OK);
}

TEST_F(BadInput, WidthsThatDoNotDivide) {
  EXPECT_REFUSED(a.groups = 5, "groups is 5, which does not divide cols, 48");
  EXPECT_REFUSED(a.groups = 4; a.weight_cols = 24, "weight_cols is 24");
  EXPECT_REFUSED(a.y.type = FUSENORM_Q8_0, "cols is 48: y.type Q8_0");
  EXPECT_REFUSED(a.y.type = FUSENORM_Q8_K; a.cols = 32, "cols is 32: y.type Q8_K");
}

TEST_F(BadInput, Int8Scales) {
  EXPECT_REFUSED(a.y.type = FUSENORM_I8, "y_scales and y_fixed_scale, and has neither");
  EXPECT_REFUSED(a.y.type = FUSENORM_I8; a.y_fixed_scale = -1, "y_fixed_scale is -1");
  EXPECT_REFUSED(a.y_scales = Buffer(5), "y_scales is set");
}

TEST_F(BadInput, Overlaps) {
  EXPECT_REFUSED(a.y.data = Buffer(0) + 1, "y overlaps x without being the same buffer");
  EXPECT_REFUSED(a.y.data = Buffer(0) + kCols, "y overlaps x");
  EXPECT_REFUSED(a.y = Output(Buffer(0), FUSENORM_BF16), "y overlaps x");
  EXPECT_REFUSED(a.y = Output(Buffer(0), 2 * kCols * sizeof(float)), "y overlaps x");
  EXPECT_REFUSED(a.sum.data = Buffer(1) - 1, "sum overlaps residual");
  EXPECT_REFUSED(a.y = a.sum, "y overlaps sum");
  EXPECT_REFUSED(a.gate = Input(Buffer(3)), "sum overlaps gate");
  EXPECT_REFUSED(a.weight.data = Buffer(4) + kCols, "y overlaps weight");
  EXPECT_REFUSED(a.mean = Buffer(0), "mean overlaps x");
}

TEST_F(BadInput, InterleavedRowsAreRefusedOnlyIfTheyShareAByte) {
  Seeded random(1);
  for (int i = 0; i < 2000; ++i) {
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, 1 + random.Below(4), 2, 0);
    const size_t first[] = {random.Below(12), random.Below(12)};
    const size_t step[] = {2 + random.Below(5), 2 + random.Below(5)};
    args.x = Input(&memory_[first[0]], 4 * step[0]);
    args.y = Output(&memory_[first[1]], 4 * step[1]);
    uint64_t covered[2] = {};
    for (size_t k = 0; k < 2; ++k) {
      for (size_t row = 0; row < args.rows; ++row) covered[k] |= 3ull << (first[k] + row * step[k]);
    }
    const bool fine = (covered[0] & covered[1]) == 0 || covered[0] == covered[1];
    ASSERT_EQ(fusenorm_run(&args, nullptr) == FUSENORM_OK, fine) << i;
  }
}

TEST_F(BadInput, ShardsAndMoments) {
  const fusenorm_args good = Good();
  ExpectRefused(fusenorm_run_shard(&good, 2, 2), "index is 2");
  ExpectRefused(fusenorm_run_shard(&good, 0, 0), "below count, 0");
  ExpectRefused(fusenorm_compute_moments(&good, nullptr, nullptr), "moments is null");
  fusenorm_moments empty[kRows] = {};
  EXPECT_REFUSED(a.moments = empty, "moments[0] has count 0");
  ExpectRefused(fusenorm_merge_moments(empty, nullptr, 1), "from is null");
  ExpectRefused(fusenorm_weight_norm(kRows, kCols, good.x, {}, good.y, nullptr), "g.data is null");
}

TEST_F(BadInput, LargerStructIsRefusedAndSmallerIsZeroExtended) {
  EXPECT_REFUSED(a.size += 8, "args.size");
  EXPECT_REFUSED(a.size = 0, "args.size");
  fusenorm_args args = Good();
  args.size = offsetof(fusenorm_args, x_bias);
  args.groups = 5;  // Beyond the size, so not read.
  EXPECT_EQ(fusenorm_run(&args, nullptr), FUSENORM_OK);
  EXPECT_EQ(Buffer(3)[0], 2 * kUntouched);
}

TEST_F(BadInput, EmptyTensorIsANoOp) {
  for (const auto& [rows, cols] : {std::pair{0, 8}, {8, 0}}) {
    const fusenorm_args args = fusenorm_args_init(FUSENORM_LAYER_NORM, rows, cols, 0);
    EXPECT_EQ(fusenorm_run(&args, nullptr), FUSENORM_OK);
  }
}

TEST_F(BadInput, EachThreadHasItsOwnLastError) {
  ExpectRefused(fusenorm_run(nullptr, nullptr), "args is null");
  std::thread([] { EXPECT_STREQ(fusenorm_last_error(), ""); }).join();
}

TEST_F(BadInput, CppShorthandsCheckLengths) {
  const std::span<float> x(Buffer(0), 6), y(Buffer(1), 6);
  EXPECT_THAT([&] { LayerNorm(x, 3, {}, x.first(2), y); },
              testing::ThrowsMessage<Error>(HasSubstr("bias has 2 elements; it needs 3")));
  EXPECT_THAT([&] { RmsNorm(x, 4, {}, y); },
              testing::ThrowsMessage<Error>(HasSubstr("not a multiple of cols")));
  RmsNorm(x, 3, x.first(3), y, 0);
  EXPECT_THAT(std::vector(y.begin(), y.end()), Each(testing::FloatEq(kUntouched)));
}

}  // namespace
}  // namespace fusenorm::test
