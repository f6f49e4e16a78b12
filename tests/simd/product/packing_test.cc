// Packing, unpacking and converting rows, against each type's definition or ggml's values.

#include "tests/support/product_problem.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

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

TEST(Packing, KeepsEveryFormatsBitsAndUnpacksGgmlsValues) {
  Seeded random(5);
  constexpr size_t kOutputs = 5, kInputs = 1280;
  for (const fusenorm_type type : Formats()) {
    const Bytes dense = RandomValues(random, type, kOutputs * kInputs);
    const GuardedMatrix matrix(type, kOutputs, kInputs);
    Check(fusenorm_pack(matrix.get(), 0, kOutputs, Input(dense.data(), type), nullptr));
    const GuardedRows same(random, type, kOutputs, kInputs),
        floats(random, FUSENORM_F32, kOutputs, kInputs);
    Check(fusenorm_unpack(matrix.get(), 0, kOutputs, same.output(), nullptr));
    Check(fusenorm_unpack(matrix.get(), 0, kOutputs, floats.output(), nullptr));
    EXPECT_TRUE(same.Dense() == dense) << type;
    EXPECT_TRUE(ValuesOf(FUSENORM_F32, floats.Dense()) == ValuesOf(type, dense)) << type;
  }
}

// As a program does that was compiled before `stride` and `workspace` were there.
TEST(Packing, ServesStructsThatEndBeforeTheLatestFields) {
  Seeded random(7);
  const Bytes dense = RandomValues(random, FUSENORM_Q4_K, 40 * 256),
              x = RandomValues(random, FUSENORM_F32, 3 * 256);
  const GuardedMatrix guarded(FUSENORM_Q4_K, 40, 256);
  fusenorm_matrix matrix = *guarded.get();
  matrix.size = offsetof(fusenorm_matrix, stride);
  matrix.stride = 1;
  Check(fusenorm_pack(&matrix, 0, 40, Input(dense.data(), FUSENORM_Q4_K), nullptr));
  Bytes y(3 * 40 * sizeof(float));
  fusenorm_product_args args = fusenorm_product_args_init(&matrix, 3);
  args.size = offsetof(fusenorm_product_args, workspace);
  args.x = Input(x.data(), FUSENORM_F32);
  args.workspace = y.data();
  args.y = Output(y.data(), FUSENORM_F32);
  fusenorm::Run(args);
  EXPECT_EQ(y, Multiply(guarded.get(), 3, args.x));
}

TEST(Convert, QuantizesToQ8KAndWidensIt) {
  Seeded random(8);
  constexpr size_t kRows = 3, kCols = 1280;
  const Bytes x = ValuesOnQ8Steps(random, FUSENORM_BF16, kRows * kCols, 256);
  const GuardedRows blocks(random, FUSENORM_Q8_K, kRows, kCols),
      floats(random, FUSENORM_F32, kRows, kCols);
  Check(fusenorm_convert(kRows, kCols, Input(x.data(), FUSENORM_BF16), blocks.output(), nullptr));
  Check(fusenorm_convert(kRows, kCols, blocks.input(), floats.output(), nullptr));
  EXPECT_TRUE(ValuesOf(FUSENORM_Q8_K, blocks.Dense()) == ValuesOf(FUSENORM_BF16, x));
  EXPECT_TRUE(ValuesOf(FUSENORM_F32, floats.Dense()) == ValuesOf(FUSENORM_BF16, x));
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
