// The weight store, and the product's and the look-up's nodes over it, against float64.

#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/executor/models/weight_store.h"
#include "runtime/executor/nodes/embed.h"
#include "simd/base/elements.h"
#include "tests/runtime/executor/models/transformer_reference.h"

namespace fusenorm {
namespace {

using exact::Doubles;
using exact::Layer;
using exact::RandomLinear;

constexpr fusenorm_type kTypes[] = {FUSENORM_F32, FUSENORM_BF16, FUSENORM_F16};

MatrixSource SourceOf(const Layer& layer, size_t inputs, bool transposed = false) {
  const size_t outputs = layer.weight.values.size() / inputs;
  const auto read = [=, &layer](size_t first, size_t count, void* rows) {
    const size_t bytes = ElementBytes(layer.weight.type);
    const size_t cols = transposed ? outputs : inputs;
    for (size_t i = 0; i < count * cols; ++i) {
      const size_t row = first + i / cols;
      const size_t from = transposed ? i % cols * inputs + row : row * inputs + i % cols;
      std::memcpy(static_cast<char*>(rows) + i * bytes, &layer.weight.bytes[from * bytes], bytes);
    }
  };
  const std::vector<float> bias(layer.bias.values.begin(), layer.bias.values.end());
  return {"layer", outputs, inputs, layer.weight.type, transposed, read, bias};
}

// Runs an op of one input. Fails the test if it writes between the rows of its output.
template <class T>
std::vector<float> RunOp(const Op& op, std::vector<T> x, size_t inputs, size_t outputs,
                         Pool* pool = nullptr) {
  constexpr float kUntouched = -777;
  const size_t rows = x.size() / inputs;
  std::vector<float> padded(rows * (outputs + 1), kUntouched);
  const Tensor in{x.data(), std::is_same_v<T, float> ? FUSENORM_F32 : kIndexType, inputs,
                  inputs * sizeof(T)};
  const Tensor out{padded.data(), FUSENORM_F32, outputs, (outputs + 1) * sizeof(float)};
  op.Run({{&in, 1}, {&out, 1}, rows, {&rows, 1}, 0, rows, nullptr, nullptr, pool});
  std::vector<float> y;
  for (size_t r = 0; r < rows; ++r) {
    y.insert(y.end(), out.Row(r), out.Row(r) + outputs);
    EXPECT_EQ(out.Row(r)[outputs], kUntouched);
  }
  return y;
}

std::vector<float> Multiply(Packing packing, const std::vector<MatrixSource>& sources,
                            const std::vector<float>& x,
                            fusenorm_function activation = FUSENORM_APPLY_NOTHING,
                            Pool* pool = nullptr) {
  WeightStore store;
  const Linear* matrix = store.Declare(packing, sources);
  store.Fill(pool);
  return RunOp(ProductOp(matrix, activation), x, matrix->inputs, matrix->outputs, pool);
}

TEST(ProductNode, MatchesFloat64AtAnyShapeTypeAndLayout) {
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 90; ++trial) {
    const size_t rows = 1 + trial % 15;
    const size_t inputs = 1 + random() % 40;
    const size_t outputs = 1 + random() % (rows == 1 ? 400 : 70);
    const Layer layer =
        RandomLinear(random, outputs, inputs, kTypes[trial / 30], random() % 2 == 0);
    const std::vector<float> x = Uniform(random, rows * inputs);
    ASSERT_TRUE(Close(Multiply(Packing::kStacked, {SourceOf(layer, inputs, trial % 2 == 0)}, x),
                      exact::Linear({x.begin(), x.end()}, inputs, layer), 2e-6))
        << "trial " << trial;
  }
}

TEST(ProductNode, MatchesFloat64AcrossL2BlocksAndRowGroups) {
  std::mt19937 random(2);
  constexpr size_t kInputs = 1100;
  const Layer layer = RandomLinear(random, 75, kInputs, FUSENORM_F32, /*bias=*/true);
  const std::vector<float> x = Uniform(random, 7 * kInputs);
  const Doubles expected = exact::Linear({x.begin(), x.end()}, kInputs, layer);
  for (const bool transposed : {false, true}) {
    EXPECT_TRUE(Close(Multiply(Packing::kStacked, {SourceOf(layer, kInputs, transposed)}, x),
                      expected, 1e-5));
  }
}

TEST(ProductNode, StacksMatricesOfDifferentTypesWithAndWithoutBias) {
  std::mt19937 random(3);
  const Layer layers[] = {RandomLinear(random, 19, 9, FUSENORM_BF16, /*bias=*/false),
                          RandomLinear(random, 5, 9, FUSENORM_F16, /*bias=*/true),
                          RandomLinear(random, 23, 9, FUSENORM_BF16, /*bias=*/false)};
  const std::vector<float> x = Uniform(random, 9);
  std::vector<MatrixSource> sources;
  Doubles expected;
  for (const Layer& layer : layers) {
    sources.push_back(SourceOf(layer, 9));
    for (const double y : exact::Linear({x.begin(), x.end()}, 9, layer)) expected.push_back(y);
  }
  EXPECT_TRUE(Close(Multiply(Packing::kStacked, sources, x), expected, 2e-6));
}

TEST(ProductNode, GateMultipliesTheActivatedFirstMatrixByTheSecond) {
  std::mt19937 random(4);
  for (size_t outputs = 1; outputs < 40; ++outputs) {
    const Layer gate = RandomLinear(random, outputs, 11, kTypes[outputs % 3], outputs % 2 == 0);
    const Layer up = RandomLinear(random, outputs, 11, kTypes[outputs % 3], outputs % 4 < 2);
    const std::vector<float> x = Uniform(random, (1 + outputs % 8) * 11);
    const Doubles gates = exact::Linear({x.begin(), x.end()}, 11, gate);
    Doubles expected = exact::Linear({x.begin(), x.end()}, 11, up);
    for (size_t i = 0; i < gates.size(); ++i)
      expected[i] *= exact::Activate(gates[i], FUSENORM_APPLY_SILU);
    ASSERT_TRUE(Close(
        Multiply(Packing::kGated, {SourceOf(gate, 11), SourceOf(up, 11)}, x, FUSENORM_APPLY_SILU),
        expected, 3e-6))
        << outputs;
  }
}

TEST(WeightStore, QuantizesTheSameFromEitherLayout) {
  std::mt19937 random(5);
  constexpr size_t kOutputs = 75, kInputs = 1120;
  const Layer layer = RandomLinear(random, kOutputs, kInputs, FUSENORM_F32, /*bias=*/false);
  std::vector<int32_t> ids(kOutputs);
  std::iota(ids.begin(), ids.end(), 0);
  const auto read_back = [&](bool transposed) {
    WeightStore store(/*quantizes=*/true);
    const EmbedOp op({store.Declare(Packing::kStacked, {SourceOf(layer, kInputs, transposed)})});
    store.Fill(nullptr);
    return RunOp(op, ids, 1, kInputs);
  };
  const std::vector<float> table = read_back(/*transposed=*/false);
  const double half_step = 2 / std::sqrt(kInputs) / 254;
  EXPECT_TRUE(Close(table, layer.weight.values, half_step * 1.13));  // The scale is rounded too.
  EXPECT_FALSE(Close(table, layer.weight.values, half_step / 2));
  EXPECT_TRUE(SameBits(read_back(/*transposed=*/true), table));
}

TEST(WeightStore, ReportsASourceThatFailsToRead) {
  const auto read = [](size_t, size_t, void*) { Fail(FUSENORM_BAD_FILE, "cut short"); };
  WeightStore store;
  store.Declare(Packing::kStacked, {{"table", 3, 3, FUSENORM_F32, false, read, {}}});
  EXPECT_THROW(store.Fill(nullptr), Failure);
}

TEST(Embed, FindsAndScalesRowsOfAnyType) {
  std::mt19937 random(6);
  const std::vector<int32_t> ids = {0, 44, 7, 8, 15, 16, 17, 31, 32, 7};
  for (const fusenorm_type type : kTypes) {
    const Layer table = RandomLinear(random, 45, 19, type, /*bias=*/false);
    Doubles expected;
    for (const int32_t id : ids) {
      for (size_t i = 0; i < 19; ++i) expected.push_back(table.weight.values[id * 19 + i] * 4);
    }
    WeightStore store;
    const EmbedOp op({store.Declare(Packing::kStacked, {SourceOf(table, 19)})}, /*scale=*/4);
    store.Fill(nullptr);
    EXPECT_TRUE(Close(RunOp(op, ids, 1, 19), expected, 0));
  }
}

}  // namespace
}  // namespace fusenorm
