// The public product against float64, between guard pages, and its bits however it is run.

#include <cmath>
#include <cstdio>

#include "tests/support/golden_hashes.h"
#include "tests/support/product_problem.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

void InShards(const fusenorm_product_args& args, size_t count) {
  for (size_t index = count; index-- > 0;) RunShard(args, index, count);
}

Bytes Multiply(const fusenorm_matrix* weights, size_t rows, fusenorm_input x,
               fusenorm_function activation = FUSENORM_APPLY_NOTHING, float cap = 0,
               fusenorm_type y_type = FUSENORM_F32) {
  Bytes y(rows * RowBytes(y_type, weights->outputs));
  fusenorm_product_args args = fusenorm_product_args_init(weights, rows);
  args.x = x;
  args.y = Output(y.data(), y_type);
  args.activation = activation;
  args.soft_cap = cap;
  Run(args);
  return y;
}

TEST(Product, NamesItsKernels) {
  const char* name = nullptr;
  ASSERT_EQ(fusenorm_product_kernel(FUSENORM_BF16, &name), FUSENORM_OK);
  EXPECT_EQ(name, TargetName());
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

// Past what the stack and any second-level cache hold, in depth, in rows and in outputs.
TEST(Product, LargeCallsMatchFloat64AndTheirRowsAlone) {
  Seeded random(1);
  const ProductShape shapes[] = {
      {100, 33, 6016, FUSENORM_Q8_0, FUSENORM_Q8_0},
      {13, 160, 6016, FUSENORM_Q8_0, FUSENORM_BF16, FUSENORM_F32, true, true},
      {20, 33, 7168, FUSENORM_Q4_K, FUSENORM_Q8_0, FUSENORM_F32, true, true},
      {7, 40, 4864, FUSENORM_Q6_K, FUSENORM_F32},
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

// Every bit set gives the largest codes and scales that a format has.
TEST(Product, LowBitSumsAreExactAtTheExtremeCodes) {
  for (const fusenorm_type type : kLowBitTypes) {
    for (const uint8_t fill : {0x00, 0xFF}) {
      Bytes weights(BytesOf(type, 256), fill);
      const size_t each = BytesOf(type, ValuesTogether(type));
      for (size_t at = type == FUSENORM_Q6_K ? 208 : 0; at < weights.size(); at += each) {
        weights[at] = 0x00, weights[at + 1] = 0x3C;  // A scale of 1.
      }
      if (type == FUSENORM_Q4_K || type == FUSENORM_Q5_K) weights[2] = 0x00, weights[3] = 0x3C;
      if (type == FUSENORM_Q6_K) std::fill_n(&weights[192], 16, 0x80);
      const Doubles values = ValuesOf(type, weights);
      const PackedMatrix packed(type, 1, 256, Input(weights.data(), type));
      for (const int code : {-128, 127}) {
        Bytes x(34 * 8);  // The first quant block alone has a scale.
        x[1] = 0x3C;
        std::fill_n(&x[2], 32, static_cast<uint8_t>(code));
        EXPECT_EQ(ValuesOf(FUSENORM_F32, Multiply(packed, 1, Input(x.data(), FUSENORM_Q8_0)))[0],
                  32 * code * values[0])
            << type;
      }
    }
  }
}

TEST(Product, FloatRowsAreQuantizedAsANormWouldWriteThem) {
  Seeded random(2);
  constexpr size_t kRows = 9, kCols = 1056;
  const Bytes x = RandomValues(random, FUSENORM_F32, kRows * kCols);
  const auto norm = [&](fusenorm_type type) {
    Bytes y(kRows * RowBytes(type, kCols));
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, kRows, kCols, 1e-6f);
    args.x = Input(x.data(), FUSENORM_F32);
    args.y = Output(y.data(), type);
    fusenorm::Run(args);
    return y;
  };
  const PackedMatrix weights(FUSENORM_Q8_0, kRows, kCols, Input(x.data(), FUSENORM_F32));
  EXPECT_EQ(Multiply(weights, kRows, Input(norm(FUSENORM_F32).data(), FUSENORM_F32)),
            Multiply(weights, kRows, Input(norm(FUSENORM_Q8_0).data(), FUSENORM_Q8_0)));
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
        const Doubles y = ValuesOf(
            y_type, Multiply(weights, 3, Input(x.data()), FUSENORM_APPLY_NOTHING, 0, y_type));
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
    const Doubles y =
        ValuesOf(FUSENORM_F32, Multiply(identity, x.size(), Input(x.data()), activation, cap));
    EXPECT_TRUE(std::isnan(y[0])) << index;
    for (size_t i = 1; i < x.size(); ++i) {
      const double expected = Activate(x[i], activation, cap);
      ASSERT_NEAR(y[i], expected, 4e-7 * std::max(1.0, std::abs(expected)))
          << index << ", " << x[i];
    }
  }
}

TEST(Packing, RoundsOrQuantizesInAnyPiecesAndUnpacksExactly) {
  Seeded random(4);
  EagerPool pool(3);
  for (const fusenorm_type type : kRowTypes) {
    for (const fusenorm_type given : {FUSENORM_F32, FUSENORM_BF16, type}) {
      const size_t outputs = 2 + random.Below(70);
      const size_t inputs =
          type == FUSENORM_Q8_0 ? 32 * (1 + random.Below(40)) : 1 + random.Below(1300);
      const Bytes dense = RandomValues(random, given, outputs * inputs);
      const GuardedRows rows(random, given, outputs, dense);
      const GuardedMatrix matrix(type, outputs, inputs);
      const size_t cut = random.Below(outputs);
      fusenorm_input rest = rows.input();
      rest.data = static_cast<const char*>(rest.data) + cut * rows.stride();
      Check(fusenorm_pack(matrix.get(), cut, outputs - cut, rest, &pool));
      Check(fusenorm_pack(matrix.get(), 0, cut, rows.input(), nullptr));

      const auto unpack = [&](fusenorm_type as, size_t first) {
        const GuardedRows out(random, as, outputs - first, inputs);
        Check(fusenorm_unpack(matrix.get(), first, outputs - first, out.output(), &pool));
        return out.Dense();
      };
      const Bytes stored = unpack(type, 0);
      const Doubles values = ValuesOf(given, dense);
      if (given == type) {
        EXPECT_TRUE(stored == dense);
      } else {
        EXPECT_TRUE(IsNarrowed(type, stored, Encode(FUSENORM_F32, {values.begin(), values.end()})));
      }
      const Doubles all = ValuesOf(type, stored);
      EXPECT_TRUE(ValuesOf(FUSENORM_F32, unpack(FUSENORM_F32, cut)) ==
                  Doubles(all.begin() + cut * inputs, all.end()));
    }
  }
}

TEST(Packing, KeepsLowBitWeightsWholeInThePlaceOfTheirRows) {
  Seeded random(5);
  for (const fusenorm_type type : kLowBitTypes) {
    constexpr size_t kOutputs = 70, kInputs = 1280;
    const Bytes dense = RandomValues(random, type, kOutputs * kInputs);
    const GuardedMatrix guarded(type, kOutputs, kInputs);
    const fusenorm_matrix* matrix = guarded.get();
    const size_t row_bytes = BytesOf(type, kInputs);
    ASSERT_EQ(matrix->bytes, 96 * row_bytes);
    auto* place = static_cast<uint8_t*>(matrix->data);
    std::ranges::copy(dense, place);
    for (const size_t first : {32, 0, 64}) {
      const size_t rows = std::min<size_t>(32, kOutputs - first);
      const Bytes copy(place + first * row_bytes, place + (first + rows) * row_bytes);
      Check(fusenorm_pack(matrix, first, rows, Input(copy.data(), type), nullptr));
    }
    const GuardedRows same(random, type, kOutputs, kInputs),
        floats(random, FUSENORM_F32, kOutputs, kInputs);
    Check(fusenorm_unpack(matrix, 0, kOutputs, same.output(), nullptr));
    Check(fusenorm_unpack(matrix, 0, kOutputs, floats.output(), nullptr));
    EXPECT_TRUE(same.Dense() == dense) << type;
    const Doubles values = ValuesOf(type, dense);
    EXPECT_TRUE(ValuesOf(FUSENORM_F32, floats.Dense()) ==
                ValuesOf(FUSENORM_F32, Encode(FUSENORM_F32, {values.begin(), values.end()})))
        << type;
  }
}

TEST(Convert, RoundsQuantizesOrWidensBetweenAnyTypes) {
  Seeded random(6);
  EagerPool pool(5);
  for (const fusenorm_type from : kRowTypes) {
    for (const fusenorm_type to : kRowTypes) {
      const size_t unit = std::max(ValuesTogether(from), ValuesTogether(to));
      const size_t rows = 1 + random.Below(3), cols = unit * (1 + random.Below(2400 / unit));
      const Bytes dense = RandomValues(random, from, rows * cols);
      const GuardedRows x(random, from, rows, dense), y(random, to, rows, cols);
      Check(fusenorm_convert(rows, cols, x.input(), y.output(), random.OneIn(2) ? &pool : nullptr));
      const Doubles values = ValuesOf(from, dense);
      EXPECT_TRUE(from == to ? y.Dense() == dense
                             : IsNarrowed(to, y.Dense(),
                                          Encode(FUSENORM_F32, {values.begin(), values.end()})));
    }
  }
}

}  // namespace
}  // namespace fusenorm::test
