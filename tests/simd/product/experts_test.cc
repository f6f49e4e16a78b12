// A mixture's product, against the plain product of each row with its expert.

#include <algorithm>
#include <cmath>

#include "tests/support/guarded_buffer.h"
#include "tests/support/product_problem.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

// Gate and up are the halves of each expert's matrix.
struct Mixture {
  Mixture(Seeded& random, const ProductShape& shape, size_t experts, size_t used,
          bool x_for_each_id)
      : shape(shape),
        rows(shape.rows * used),
        weights(
            random, shape.weight_type, experts * 2 * shape.outputs,
            RandomValues(random, shape.weight_type, experts * 2 * shape.outputs * shape.inputs)),
        biases(random, shape.bias_type, experts,
               RandomValues(random, shape.bias_type, experts * shape.outputs)),
        x(random, shape.x_type, x_for_each_id ? rows : shape.rows,
          RandomValues(random, shape.x_type, (x_for_each_id ? rows : shape.rows) * shape.inputs)),
        gate(MatrixAt(0)),
        up(MatrixAt(1)),
        ids(shape.rows * (used + 1), 1 << 30),
        args(fusenorm_product_args_init(&up, shape.rows)) {
    args.x = x.input();
    args.gate = shape.gated ? &gate : nullptr;
    args.activation = shape.activation;
    args.soft_cap = shape.activation == FUSENORM_APPLY_SOFT_CAP ? 2 : 0;
    if (shape.biased) args.bias = biases.input();
    if (shape.biased && shape.gated) args.gate_bias = args.bias;
    args.ids = ids.data();
    args.ids_stride = (used + 1) * sizeof(int32_t);
    args.used = used;
    args.experts = experts;
    args.expert_stride = 2 * shape.outputs * weights.stride();
    args.gate_expert_stride = shape.gated ? args.expert_stride : 0;
    args.x_for_each_id = x_for_each_id ? 1 : 0;
    for (size_t row = 0; row < rows; ++row) IdOf(row) = static_cast<int32_t>(random.Below(experts));
  }

  int32_t& IdOf(size_t row) { return ids[row + row / args.used]; }

  static fusenorm_input RowAt(const GuardedRows& all, size_t row) {
    return Input(static_cast<const char*>(all.input().data) + row * all.stride(), all.input().type,
                 all.stride());
  }
  fusenorm_matrix MatrixAt(size_t index) const {
    return fusenorm_matrix_of(RowAt(weights, index * shape.outputs), shape.outputs, shape.inputs);
  }

  Bytes Expected(fusenorm_type type) {
    const size_t bytes = BytesOf(type, shape.outputs);
    Bytes y(rows * bytes);
    for (size_t row = 0; row < rows; ++row) {
      if (IdOf(row) < 0) continue;
      const size_t id = IdOf(row);
      const fusenorm_matrix own_gate = MatrixAt(2 * id), own_up = MatrixAt(2 * id + 1);
      fusenorm_product_args one = fusenorm_product_args_init(&own_up, 1);
      one.x = RowAt(x, args.x_for_each_id != 0 ? row : row / args.used);
      one.gate = shape.gated ? &own_gate : nullptr;
      one.activation = args.activation, one.soft_cap = args.soft_cap;
      if (shape.biased) one.bias = RowAt(biases, id);
      if (shape.biased && shape.gated) one.gate_bias = one.bias;
      one.y = Output(&y[row * bytes], type);
      fusenorm::Run(one);
    }
    return y;
  }

  Bytes Solve(Seeded& random, fusenorm_type type, size_t shards) {
    const GuardedRows y(random, type, rows, shape.outputs);
    args.y = y.output();
    EagerPool pool(shards);
    if (shards % 2 == 0) RunWithWorkspace(args, &pool, shards);
    for (size_t index = 0; shards % 2 != 0 && index < shards; ++index)
      RunShard(args, index, shards);
    return y.Dense();
  }

  ProductShape shape;
  size_t rows;
  GuardedRows weights, biases, x;
  fusenorm_matrix gate, up;
  std::vector<int32_t> ids;
  fusenorm_product_args args;
};

TEST(Experts, EachRowHasTheBitsOfItsExpertAlone) {
  Seeded random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const ProductShape shape = RandomProductShape(random);
    const size_t experts = 1 + random.Below(6), used = 1 + random.Below(3);
    Mixture mixture(random, shape, experts, used, random.OneIn(2));
    mixture.args.allows_no_expert = trial % 4 == 0 ? 1 : 0;
    for (size_t row = 0; trial % 4 == 0 && row < mixture.rows; row += 1 + trial % 3)
      mixture.IdOf(row) = -1;
    const fusenorm_type type = shape.outputs % 32 == 0 ? FUSENORM_Q8_0 : random.FloatType();
    ASSERT_TRUE(mixture.Solve(random, type, 1 + random.Below(random.OneIn(2) ? 4 : 130)) ==
                mixture.Expected(type))
        << trial;
  }
}

TEST(Experts, ACrowdedOneIsCutIntoBands) {
  Seeded random(2);
  Mixture mixture(random, {700, 32, 32, FUSENORM_Q4_0}, 3, 2, false);
  for (size_t row = 0; row < mixture.rows; ++row) mixture.IdOf(row) = row % 7 == 0 ? 0 : 2;
  const Bytes expected = mixture.Expected(FUSENORM_F32);
  for (const size_t shards : {1, 3, 64})
    EXPECT_TRUE(mixture.Solve(random, FUSENORM_F32, shards) == expected) << shards;
}

// Counted in the outputs that each shard writes.
TEST(Experts, ShardsHaveEqualWorkForOneTokenAndForOneCrowdedExpert) {
  Seeded random(3);
  for (const auto& [tokens, used] : {std::pair<size_t, size_t>{1, 8}, {256, 1}}) {
    Mixture mixture(random, {tokens, tokens == 1 ? 768u : 256u, 1}, used, used, false);
    for (size_t row = 0; row < mixture.rows; ++row)
      mixture.IdOf(row) = static_cast<int32_t>(row % used);
    std::vector<float> y(mixture.rows * mixture.shape.outputs, NAN);
    mixture.args.y = Output(y.data());
    const size_t each = y.size() / 64;
    for (size_t shard = 0; shard < 64; ++shard) {
      RunShard(mixture.args, shard, 64);
      size_t written = 0;
      for (size_t i = 0; i < y.size(); i += 32) written += std::isnan(y[i]) ? 0 : 32;
      ASSERT_EQ(written, (shard + 1) * each) << tokens;
    }
  }
}

TEST(Experts, OneThatNoTokenChoseIsNeverRead) {
  const size_t page = GuardedBuffer::PageBytes(), outputs = page / sizeof(float) / 32;
  const GuardedBuffer pages(3 * page, /*at_start=*/true);
  pages.Forbid(0), pages.Forbid(2);
  auto* all = reinterpret_cast<float*>(pages.data());
  float* chosen = all + outputs * 32;
  std::fill_n(chosen, outputs * 32, 1.0f);
  const fusenorm_matrix weights = fusenorm_matrix_of(Input(all), outputs, 32);
  for (const size_t tokens : {1, 30}) {
    const std::vector<float> x(tokens * 32, 2);
    const std::vector<int32_t> ids(tokens, 1);
    std::vector<float> y(tokens * outputs);
    fusenorm_product_args args = fusenorm_product_args_init(&weights, tokens);
    args.x = Input(x.data()), args.y = Output(y.data());
    args.ids = ids.data(), args.used = 1, args.experts = 3;
    fusenorm::Run(args);
    EXPECT_EQ(std::ranges::count(y, 64.0f), std::ssize(y));
  }
}

TEST(Product, TheClampedSwigluMatchesFloat64) {
  std::vector<float> gates, ups, y(41 * 9 + 2);
  for (int i = 0; i < 41 * 9; ++i)
    gates.push_back(static_cast<float>(i % 41 - 20) / 2),
        ups.push_back(static_cast<float>(i % 9 - 4) * 2.6f);
  gates.insert(gates.end(), {NAN, 1}), ups.insert(ups.end(), {1, NAN});
  const fusenorm_matrix gate = fusenorm_matrix_of(Input(gates.data()), y.size(), 1),
                        up = fusenorm_matrix_of(Input(ups.data()), y.size(), 1);
  const float one = 1;
  fusenorm_product_args args = fusenorm_product_args_init(&up, 1);
  args.x = Input(&one), args.y = Output(y.data());
  args.gate = &gate, args.activation = FUSENORM_APPLY_CLAMPED_SWIGLU, args.limit = 7;
  fusenorm::Run(args);
  for (size_t i = 0; i + 2 < y.size(); ++i) {
    const double expected = Activate(std::min(gates[i], 7.0f), FUSENORM_APPLY_QUICK_GELU) *
                            (std::clamp(ups[i], -7.0f, 7.0f) + 1.0);
    EXPECT_NEAR(y[i], expected, 4e-7 * std::max(1.0, std::abs(expected))) << i;
  }
  EXPECT_TRUE(std::isnan(y[y.size() - 2]) && std::isnan(y.back()));
}

}  // namespace
}  // namespace fusenorm::test
