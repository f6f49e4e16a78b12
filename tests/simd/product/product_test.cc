// The public product against float64, between guard pages, and its bits however it is run.

#include <cmath>
#include <cstdio>
#include <numeric>

#include "tests/support/golden_hashes.h"
#include "tests/support/product_problem.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

void InShards(const fusenorm_product_args& args, size_t count) {
  for (size_t index = count; index-- > 0;) RunShard(args, index, count);
}

TEST(Product, NamesItsKernels) {
  const char* name = nullptr;
  ASSERT_EQ(fusenorm_product_kernel(FUSENORM_BF16, &name), FUSENORM_OK);
  EXPECT_EQ(name, TargetName() == "avx_vnni" ? "avx2" : TargetName());
  ASSERT_EQ(fusenorm_product_kernel(FUSENORM_Q8_0, &name), FUSENORM_OK);
  std::printf("int8 kernel: %s\n", name);
  EXPECT_TRUE(std::string_view(name).starts_with(TargetName()) ||
              (TargetName() == "avx512" && std::string_view(name) == "avx2"));
}

TEST(Product, RandomCallsMatchFloat64AndTheGoldenHash) {
  Seeded random(kProductHash.seed);
  uint64_t hash = kEmptyHash;
  for (int trial = 0; trial < 250; ++trial) {
    SCOPED_TRACE(trial);
    const ProductShape shape = RandomProductShape(random);
    const ProductProblem problem(random, shape);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    ASSERT_TRUE(problem.Check(y));
    const fusenorm_type type = shape.outputs % 32 == 0 ? FUSENORM_Q8_0 : random.FloatType();
    const size_t shards = 1 + random.Below(40);
    const Bytes narrow =
        problem.Solve(random, type, [&](const auto& args) { InShards(args, shards); });
    ASSERT_TRUE(IsNarrowed(type, narrow, y));
    hash = Hash(Hash(hash, y), narrow);
  }
  ExpectGolden(kProductHash, hash);
}

TEST(Product, FloatWeightsMayStartAtAnyAddress) {
  Seeded random(9);
  for (const fusenorm_type type : kFloatTypes) {
    const Bytes weights = RandomValues(random, type, 37 * 300),
                x = RandomValues(random, FUSENORM_F32, 20 * 300);
    Bytes shifted(weights);
    shifted.insert(shifted.begin(), 0);
    const fusenorm_matrix aligned = fusenorm_matrix_of(Input(weights.data(), type), 37, 300),
                          odd = fusenorm_matrix_of(Input(&shifted[1], type), 37, 300);
    const fusenorm_input rows = Input(x.data(), FUSENORM_F32);
    for (const size_t count : {1, 20})
      EXPECT_TRUE(Multiply(&odd, count, rows) == Multiply(&aligned, count, rows));
  }
}

// Past what the stack and any second-level cache hold, in depth, in rows and in outputs.
TEST(Product, LargeCallsMatchFloat64AndTheirRowsAlone) {
  Seeded random(1);
  const ProductShape shapes[] = {
      {100, 33, 6016, FUSENORM_Q8_0, FUSENORM_Q8_0},
      {13, 160, 6016, FUSENORM_Q8_0, FUSENORM_BF16, FUSENORM_F32, true, true},
      {20, 33, 7168, FUSENORM_Q4_K, FUSENORM_Q8_0, FUSENORM_F32, true, true},
      {7, 40, 4864, FUSENORM_Q6_K, FUSENORM_F32},
      {90, 40, 8192, FUSENORM_Q3_K, FUSENORM_Q8_K},
      {2, 8, 65'536, FUSENORM_Q5_K, FUSENORM_F32, FUSENORM_F32, false, true},
      {3, 32, 40'000, FUSENORM_MXFP4, FUSENORM_F32},
      {2, 5, 30'001, FUSENORM_F16, FUSENORM_BF16},
      {8, 32, 28'000, FUSENORM_Q8_0, FUSENORM_F32},
      {100, 129, 1501, FUSENORM_F32, FUSENORM_F32, FUSENORM_F16, true, false, FUSENORM_APPLY_RELU},
      {9, 65, 9001, FUSENORM_BF16, FUSENORM_F16, FUSENORM_F32, false, true},
      {7, 13'000, 32, FUSENORM_Q8_0, FUSENORM_Q8_0, FUSENORM_F32, true, true},
      {9, 13'000, 3, FUSENORM_F16, FUSENORM_F32},
  };
  for (const ProductShape& shape : shapes) {
    SCOPED_TRACE(shape.inputs);
    const ProductProblem problem(random, shape);
    const Bytes y = problem.Solve(random, FUSENORM_F32);
    ASSERT_TRUE(problem.Check(y));
    EagerPool pool(5);
    EXPECT_TRUE(y == problem.Solve(random, FUSENORM_F32,
                                   [&](const auto& args) { fusenorm::Run(args, &pool); }));
    EXPECT_TRUE(y == problem.Solve(random, FUSENORM_F32,
                                   [&](const auto& args) { RunWithWorkspace(args, &pool, 5); }));
    const Bytes first = problem.Solve(random, FUSENORM_F32, [](fusenorm_product_args args) {
      args.rows = 1;
      fusenorm::Run(args);
    });
    EXPECT_TRUE(std::equal(y.data(), y.data() + shape.outputs * sizeof(float), first.data()));
  }
}

TEST(Product, IntegerSumsAreExactAtTheExtremeCodes) {
  constexpr int8_t kCodes[] = {-128, -127, -1, 0, 1, 127};
  Bytes quant_blocks;  // Each pair of codes, alternating, with a scale of 1.
  for (const int8_t even : kCodes) {
    for (const int8_t odd : kCodes) {
      quant_blocks.insert(quant_blocks.end(), {0x00, 0x3C});
      for (int i = 0; i < 32; ++i)
        quant_blocks.push_back(static_cast<uint8_t>(i % 2 == 0 ? even : odd));
    }
  }
  constexpr size_t kRows = 36;
  const fusenorm_input rows = Input(quant_blocks.data(), FUSENORM_Q8_0);
  const PackedMatrix weights(FUSENORM_Q8_0, kRows, 32, rows);
  for (const size_t count : {size_t{1}, size_t{8}, kRows}) {
    const Doubles y = ValuesOf(FUSENORM_F32, Multiply(weights, count, rows));
    for (size_t i = 0; i < y.size(); ++i) {
      const size_t r = i / kRows, c = i % kRows;
      ASSERT_EQ(y[i], 16 * (kCodes[r / 6] * kCodes[c / 6] + kCodes[r % 6] * kCodes[c % 6])) << i;
    }
  }
}

// A sum that saturated or wrapped on its way would be far off.
TEST(Product, SumsHoldAtEachFormatsExtremeCodesAndScales) {
  constexpr size_t kOutputs = 32, kInputs = 256;
  for (const fusenorm_type type : Formats()) {
    Bytes weights;
    for (size_t i = 0; i < kOutputs * kInputs; i += ValuesTogether(type)) {
      const Bytes block = ExtremeBlock(type, i / kInputs % 2 == 1);
      weights.insert(weights.end(), block.begin(), block.end());
    }
    const Doubles values = ValuesOf(type, weights);
    const fusenorm_matrix matrix =
        fusenorm_matrix_of(Input(weights.data(), type), kOutputs, kInputs);
    const auto expect = [&](const Bytes& y, double x) {
      const Doubles sums = ValuesOf(FUSENORM_F32, y);
      for (size_t i = 0; i < sums.size(); ++i) {
        const double* row = &values[i % kOutputs * kInputs];
        const double expected = x * std::accumulate(row, row + kInputs, 0.0);
        ASSERT_NEAR(sums[i], expected, 1e-6 * std::abs(expected)) << type << ", " << i;
      }
    };
    for (const size_t rows : {1, 2, 3, 4, 9}) {
      Bytes lowest(rows * BytesOf(FUSENORM_Q8_0, kInputs), 0x80);
      for (size_t at = 0; at < lowest.size(); at += 34)
        lowest[at] = 0x00, lowest[at + 1] = 0x3C;  // 1.
      expect(Multiply(&matrix, rows, Input(lowest.data(), FUSENORM_Q8_0)), -128);
      expect(Multiply(&matrix, rows, Input(std::vector<float>(rows * kInputs, -127).data())), -127);
    }
  }
}

TEST(Product, FloatRowsAreQuantizedAsANormWouldWriteThem) {
  Seeded random(2);
  constexpr size_t kRows = 9, kCols = 1280;
  const Bytes x = RandomValues(random, FUSENORM_F32, kRows * kCols);
  const auto norm = [&](fusenorm_type type) {
    Bytes y(kRows * RowBytes(type, kCols));
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, kRows, kCols, 1e-6f);
    args.x = Input(x.data(), FUSENORM_F32);
    args.y = Output(y.data(), type);
    fusenorm::Run(args);
    return y;
  };
  for (const auto& [type, rows_type] :
       {std::pair(FUSENORM_Q8_0, FUSENORM_Q8_0), {FUSENORM_Q4_K, FUSENORM_Q8_K}}) {
    const PackedMatrix weights(type, kRows, kCols,
                               Input(RandomValues(random, type, kRows * kCols).data(), type));
    EXPECT_EQ(Multiply(weights, kRows, Input(norm(FUSENORM_F32).data(), FUSENORM_F32)),
              Multiply(weights, kRows, Input(norm(rows_type).data(), rows_type)));
  }
}

// Q8_0's scale, an f16, would overflow at the one and vanish at the other.
TEST(Product, BlocksOf256TakeRowsOfAnySize) {
  Seeded random(7);
  const PackedMatrix weights(
      FUSENORM_Q6_K, 8, 512,
      Input(RandomValues(random, FUSENORM_Q6_K, 8 * 512).data(), FUSENORM_Q6_K));
  const std::vector<float> x = Noise(random, FUSENORM_F32, 512).values;
  const Doubles plain = ValuesOf(FUSENORM_F32, Multiply(weights, 1, Input(x.data())));
  for (const float factor : {0x1p40f, 0x1p-40f}) {
    std::vector<float> scaled = x;
    for (float& value : scaled) value *= factor;
    const Doubles y = ValuesOf(FUSENORM_F32, Multiply(weights, 1, Input(scaled.data())));
    for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(y[i], plain[i] * factor);
  }
}

// PyTorch's error on these is 2.5e-7.
TEST(Product, FloatSumsOfOneSignStayExact) {
  Seeded random(8);
  constexpr size_t kRows = 20, kInputs = 4096;
  std::vector<float> values(kRows * kInputs, 1.1f);
  for (size_t i = kInputs; i < values.size(); ++i) values[i] = static_cast<float>(random.Uniform());
  const fusenorm_matrix matrix = fusenorm_matrix_of(Input(values.data()), kRows, kInputs);
  const Doubles y = ValuesOf(FUSENORM_F32, Multiply(&matrix, kRows, Input(values.data())));
  for (size_t i = 0; i < y.size(); ++i) {
    double expected = 0;
    for (size_t k = 0; k < kInputs; ++k)
      expected += double{values[i / kRows * kInputs + k]} * values[i % kRows * kInputs + k];
    ASSERT_NEAR(y[i], expected, 5e-7 * expected) << i;
  }
}

TEST(Product, NarrowRoundsXToBf16AtMost) {
  Seeded random(9);
  constexpr size_t kOutputs = 37, kInputs = 531;
  const Bytes weights = RandomValues(random, FUSENORM_BF16, kOutputs * kInputs);
  const fusenorm_matrix matrix =
      fusenorm_matrix_of(Input(weights.data(), FUSENORM_BF16), kOutputs, kInputs);
  const Doubles w = ValuesOf(FUSENORM_BF16, weights);
  for (const auto& [rows, type] : {std::pair<size_t, fusenorm_type>(1, FUSENORM_F32),
                                   {3, FUSENORM_BF16},
                                   {19, FUSENORM_F32},
                                   {21, FUSENORM_BF16}}) {
    const Bytes dense = RandomValues(random, type, rows * kInputs);
    const GuardedRows x(random, type, rows, dense), y(random, FUSENORM_F32, rows, kOutputs);
    fusenorm_product_args args = fusenorm_product_args_init(&matrix, rows);
    args.x = x.input();
    args.y = y.output();
    args.narrow = 1;
    fusenorm::Run(args);
    const Doubles values = ValuesOf(type, dense), sums = ValuesOf(FUSENORM_F32, y.Dense());
    for (size_t i = 0; i < sums.size(); ++i) {
      double exact = 0, rounded = 0, magnitudes = 0;
      for (size_t k = 0; k < kInputs; ++k) {
        const double weight = w[i % kOutputs * kInputs + k],
                     value = values[i / kOutputs * kInputs + k];
        exact += weight * value;
        rounded += weight * Nearest(FUSENORM_BF16, static_cast<float>(value));
        magnitudes += std::abs(weight * value);
      }
      ASSERT_LE(std::min(std::abs(sums[i] - exact), std::abs(sums[i] - rounded)), 4e-7 * magnitudes)
          << rows << ", " << i;
    }
  }
}

TEST(Product, ARowThatIsNotFiniteStaysSoAndSpoilsNoOther) {
  Seeded random(3);
  const Bytes values = RandomValues(random, FUSENORM_F32, 32 * 64);
  for (const fusenorm_type weight_type : kRowTypes) {
    const PackedMatrix weights(weight_type, 32, 64, Input(values.data(), FUSENORM_F32));
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> x(3 * 64, 1);
      x[64 + 40] = bad;
      for (const fusenorm_type y_type : kRowTypes) {
        const Doubles y = ValuesOf(y_type, Multiply(weights, 3, Input(x.data()), y_type));
        for (size_t i = 0; i < y.size(); ++i) ASSERT_EQ(std::isfinite(y[i]), i / 32 != 1) << i;
      }
    }
  }
}

TEST(Product, ActivationsMatchFloat64AndKeepNaN) {
  std::vector<float> x = {NAN, 0, 1e-30f, -1e-30f, 100, -100, 1e4f, -1e4f, 3e38f, -3e38f};
  for (int i = -1000; i <= 1000; ++i) x.push_back(static_cast<float>(i) * 0.0213f);
  const float one = 1;
  const PackedMatrix identity(FUSENORM_F32, 1, 1, Input(&one));
  for (int index = FUSENORM_APPLY_GELU; index <= FUSENORM_APPLY_SOFT_CAP; ++index) {
    const auto activation = static_cast<fusenorm_function>(index);
    const float cap = activation == FUSENORM_APPLY_SOFT_CAP ? 50 : 0;
    std::vector<float> y(x.size());
    fusenorm_product_args args = fusenorm_product_args_init(identity, x.size());
    args.x = Input(x.data());
    args.y = Output(y.data());
    args.activation = activation;
    args.soft_cap = cap;
    fusenorm::Run(args);
    EXPECT_TRUE(std::isnan(y[0])) << index;
    for (size_t i = 1; i < x.size(); ++i) {
      const double expected = Activate(x[i], activation, cap);
      ASSERT_NEAR(y[i], expected, 4e-7 * std::max(1.0, std::abs(expected)))
          << index << ", " << x[i];
    }
  }
}

}  // namespace
}  // namespace fusenorm::test
