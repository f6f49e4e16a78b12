// Work for every core: a call with 10 microseconds of work for each of n threads gives at least n
// tasks, up to 64, with the same bits on every pool. Nothing is timed. Each case states its work at
// about the rate of one Zen 3 core, which is slower than the library's own estimates assume.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <numeric>

#include "runtime/executor/models/weight_store.h"
#include "runtime/executor/nodes/add.h"
#include "runtime/executor/nodes/attention.h"
#include "runtime/executor/nodes/embed.h"
#include "runtime/executor/nodes/norm.h"
#include "runtime/executor/nodes/rope.h"
#include "runtime/executor/nodes/rope_angles.h"
#include "tests/support/channel_problem.h"
#include "tests/support/norm_reference.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using Floats = std::vector<float>;

// A cheap pattern, as the inputs are large.
Floats Values(size_t count) {
  Floats period(10'007);
  for (size_t i = 0; i < period.size(); ++i)
    period[i] = static_cast<float>(i * i % 1009) / 500 - 0.7f;
  Floats values(count);
  for (size_t i = 0; i < count; i += period.size()) {
    std::memcpy(&values[i], period.data(), std::min(period.size(), count - i) * sizeof(float));
  }
  return values;
}

// `run` fills `y`.
void ExpectShared(const std::string& name, double microseconds, Floats& y,
                  const std::function<void(fusenorm_pool*)>& run) {
  ASSERT_GE(microseconds, 30) << name;
  std::memset(y.data(), 0xFF, y.size() * sizeof(float));
  run(nullptr);
  const Floats alone = y;
  for (const size_t threads : {3, 9, 13, 17, 31, 48, 64, 128}) {
    CountingPool pool(threads);
    std::memset(y.data(), 0xFF, y.size() * sizeof(float));
    run(pool.get());
    EXPECT_GE(pool.most_tasks(),
              std::min({threads, size_t{64}, static_cast<size_t>(microseconds / 10)}))
        << name << " on " << threads << " threads";
    EXPECT_EQ(std::memcmp(y.data(), alone.data(), y.size() * sizeof(float)), 0)
        << name << " on " << threads << " threads";
  }
}

constexpr double kNormValuesPerMicrosecond = 5000;

TEST(Sharding, RowNorms) {
  constexpr size_t kValues = 3 << 20;
  const Floats x = Values(kValues);
  Floats y(kValues);
  const double work = kValues / kNormValuesPerMicrosecond;
  const std::pair<size_t, size_t> shapes[] = {{768, 1}, {1, 1}, {3, 1}, {2, 3}, {1, 12288}};
  for (const auto& shape : shapes) {
    const size_t rows = shape.first;
    const std::string name =
        std::to_string(rows) + " rows of " + std::to_string(shape.second) + " groups, ";
    for (const fusenorm_kind kind : kKinds) {
      fusenorm_args args = fusenorm_args_init(kind, rows, kValues / rows, 1e-5f);
      args.groups = shape.second;
      args.x = Input(x.data());
      args.y = Output(y.data());
      ExpectShared(name + std::to_string(kind), work, y,
                   [&](auto* pool) { fusenorm::Run(args, pool); });
      if (kind == FUSENORM_RMS_NORM) continue;
      Floats states(rows * args.groups * sizeof(fusenorm_moments) / sizeof(float));
      ExpectShared(name + "moments", work / 2, states, [&](auto* pool) {
        Check(fusenorm_compute_moments(&args, reinterpret_cast<fusenorm_moments*>(states.data()),
                                       pool));
      });
      args.moments = reinterpret_cast<fusenorm_moments*>(states.data());
      ExpectShared(name + "given moments", work, y, [&](auto* pool) { fusenorm::Run(args, pool); });
    }
    if (shape.second != 1) continue;
    ExpectShared(name + "WeightNorm", work, y, [&](auto* pool) {
      WeightNorm(rows, kValues / rows, Input(x.data()), Input(x.data()), Output(y.data()), pool);
    });
  }
}

// The same random calls as the property tests, in place and quantized too, with their rows repeated
// until they are long enough to cut.
TEST(Sharding, RowsThatAreCutKeepTheirBitsWithEveryOption) {
  Seeded random(1);
  size_t cut = 0;
  for (int i = 0; i < 150; ++i) {
    Problem problem = RandomProblem(random);
    problem = problem.Rows(0, std::min<size_t>(problem.rows(), 1 + random.Below(2)));
    const size_t width = problem.width();
    const size_t copies = problem.groups > 3 ? 1 : 160'000 / width + 1;
    for (Matrix* matrix : {&problem.x, &problem.residual, &problem.gate, &problem.x_bias,
                           &problem.weight, &problem.bias}) {
      Floats longer;
      for (auto group = matrix->values.begin(); group != matrix->values.end(); group += width) {
        for (size_t k = 0; k < copies; ++k) longer.insert(longer.end(), group, group + width);
      }
      matrix->values = longer;
    }
    problem.cols *= copies;
    Placement placement = RandomPlacement(random);
    const Outputs whole = Solve(problem, placement);
    EagerPool pool(7);
    placement.run = [&](const fusenorm_args& args) { return fusenorm_run(&args, &pool); };
    ASSERT_TRUE(Solve(problem, placement) == whole) << problem.Describe();
    cut += pool.most_tasks() > problem.rows();
  }
  EXPECT_GE(cut, 120u);
}

TEST(Sharding, ChannelNorms) {
  struct Case {
    fusenorm_channel_kind kind;
    size_t batch, channels, spatial, groups;
  };
  const Case cases[] = {
      {FUSENORM_GROUP_NORM, 1, 320, 64 * 64, 32}, {FUSENORM_GROUP_NORM, 1, 1280, 32 * 32, 32},
      {FUSENORM_GROUP_NORM, 1, 1300, 50 * 50, 1}, {FUSENORM_GROUP_NORM, 2, 40'000, 9, 1},
      {FUSENORM_INSTANCE_NORM, 1, 3, 1 << 20, 0}, {FUSENORM_INSTANCE_NORM, 2, 600, 1500, 0},
      {FUSENORM_BATCH_NORM, 8, 512, 14 * 14, 0},  {FUSENORM_BATCH_NORM, 1000, 2048, 1, 0}};
  for (const Case& c : cases) {
    const Floats x = Values(c.batch * c.channels * c.spatial);
    const Floats variance(c.channels, 2);
    Floats y(x.size() + c.batch * c.channels);
    for (const fusenorm_layout layout : {FUSENORM_CHANNELS_FIRST, FUSENORM_CHANNELS_LAST}) {
      auto args = fusenorm_channel_args_init(c.kind, c.batch, c.channels, c.spatial, 1e-5f);
      args.layout = layout;
      args.groups = c.groups;
      args.x = args.weight = Input(x.data());
      args.y = Output(y.data());
      args.variance = &y[x.size()];
      const std::string name =
          std::to_string(c.channels) + " channels in layout " + std::to_string(layout);
      const auto run = [&](auto* pool) { fusenorm::Run(args, pool); };
      ExpectShared(name, x.size() / kNormValuesPerMicrosecond, y, run);
      if (c.kind != FUSENORM_BATCH_NORM) continue;
      args.running_mean = args.running_variance = Input(variance.data());
      ExpectShared(name + ", running", x.size() / kNormValuesPerMicrosecond, y, run);
    }
  }
}

// Runs a node on sequences of these lengths, which a decoder has `position` tokens before.
void ExpectNodeShared(const Op& op, const std::vector<ValueType>& types,
                      const std::vector<size_t>& lengths, double microseconds,
                      size_t position = 0) {
  const size_t tokens = std::accumulate(lengths.begin(), lengths.end(), size_t{0});
  const size_t context = position + lengths[0];
  std::vector<Floats> memory;
  std::vector<Tensor> inputs;
  for (const ValueType& type : types) {
    memory.push_back(Values(tokens * type.cols));
    inputs.push_back({memory.back().data(), type.type, type.cols, type.cols * sizeof(float)});
    for (size_t i = 0; type.type == kIndexType && i < tokens; ++i) inputs.back().Index(i) = i % 3;
  }
  const size_t cols = op.OutputTypes(types)[0].cols;
  Floats y(tokens * cols);
  const Tensor output{y.data(), FUSENORM_F32, cols, cols * sizeof(float)};
  Floats own = Values((op.ScratchBytes(context) + op.CacheBytes(context)) / sizeof(float));
  auto* scratch = reinterpret_cast<std::byte*>(own.data());
  std::byte* cache = scratch + op.ScratchBytes(context);
  ExpectShared(
      std::string(op.name()) + " of " + std::to_string(tokens) + " x " + std::to_string(cols),
      microseconds, y, [&](auto* pool) {
        op.Run({inputs, {&output, 1}, tokens, lengths, position, context, scratch, cache, pool});
      });
}

const Linear* Declare(WeightStore& store, Packing packing, size_t outputs, size_t inputs) {
  const auto read = [=](size_t, size_t count, void* rows) {
    std::memcpy(rows, Values(count * inputs).data(), count * inputs * sizeof(float));
  };
  const Linear* matrix =
      store.Declare(packing, {{"matrix", outputs, inputs, FUSENORM_F32, false, read, {}}});
  store.Fill(nullptr);
  return matrix;
}

TEST(Sharding, PointwiseNodes) {
  constexpr size_t kValues = 1 << 20;
  for (const size_t tokens : {1, 512}) {
    const size_t cols = kValues / tokens;
    const ValueType row = ValueType::Floats(cols);
    ExpectNodeShared(AddOp(), {row, row}, {tokens}, kValues / 3000.0);
    const NormWeights norm(FUSENORM_RMS_NORM, 1e-6f, cols);
    ExpectNodeShared(NormOp(norm, 1, NormOp::kAfterAdd), {row, row}, {tokens}, kValues / 3000.0);
    ExpectNodeShared(RopeOp(cols / 64, 64), {row, ValueType::Floats(64)}, {tokens},
                     kValues / 3000.0);
    ExpectNodeShared(RopeAnglesOp(Values(cols / 64)), {ValueType::Index()}, {tokens},
                     kValues / 64.0 / 30);
    WeightStore store;
    ExpectNodeShared(EmbedOp({Declare(store, Packing::kStacked, 3, cols)}), {ValueType::Index()},
                     {tokens}, kValues / 3000.0);
  }
}

TEST(Sharding, ProductNode) {
  struct Case {
    size_t tokens, outputs, inputs;
  };
  for (const Case c :
       {Case{1, 2048, 1024}, Case{16, 1280, 1500}, Case{20, 128, 12'000}, Case{512, 20, 3000}}) {
    WeightStore store;
    const double weights = c.outputs * c.inputs;  // At 30 GB/s, or 45 products a nanosecond.
    ExpectNodeShared(ProductOp(Declare(store, Packing::kStacked, c.outputs, c.inputs)),
                     {ValueType::Floats(c.inputs)}, {c.tokens},
                     std::max(weights / 7500, weights * c.tokens / 45'000));
  }
}

TEST(Sharding, Attention) {
  const auto expect = [](const AttentionShape& shape, const std::vector<size_t>& lengths,
                         size_t position) {
    const ValueType keys = ValueType::Floats(shape.kv_heads * shape.head_dim);
    const double seen = position + lengths[0] / (shape.causal ? 2.0 : 1);
    const double products = 2 * seen * shape.heads * shape.head_dim * lengths[0] * lengths.size();
    ExpectNodeShared(AttentionOp(shape),
                     {ValueType::Floats(shape.heads * shape.head_dim), keys, keys}, lengths,
                     products / 25'000, position);
  };
  expect({9, 3, 64, true}, {170}, 0);
  expect({4, 1, 64, true}, {16}, 2000);
  expect({4, 1, 256, true}, {1}, 8200);
  expect({64, 8, 64, true}, {1}, 2000);
  expect({12, 12, 32, false}, {150}, 0);
  expect({12, 12, 32, false}, std::vector<size_t>(32, 16), 0);
}

}  // namespace
}  // namespace fusenorm::test
