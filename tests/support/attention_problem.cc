#include "tests/support/attention_problem.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace fusenorm::test {
namespace {

// Each token or each head is a row, with gaps between.
class GuardedHeads {
 public:
  GuardedHeads(Seeded& random, const Matrix& dense, size_t tokens, size_t heads,
               const Bytes& blocks = {})
      : by_head_(random.OneIn(2)),
        head_bytes_(BytesOf(dense.type, dense.values.size() / tokens / heads)),
        rows_(random, dense.type, by_head_ ? heads : tokens,
              Arrange(blocks.empty() ? Encode(dense.type, dense.values) : blocks, tokens, heads)) {}

  fusenorm_heads get() const {
    const fusenorm_input rows = rows_.input();
    if (by_head_) return {rows.data, rows.type, head_bytes_, rows_.stride()};
    return {rows.data, rows.type, rows.stride, 0};
  }

 private:
  Bytes Arrange(const Bytes& bytes, size_t tokens, size_t heads) const {
    if (!by_head_) return bytes;
    Bytes arranged;
    for (size_t i = 0; i < heads * tokens; ++i) {
      const uint8_t* head = &bytes[(i % tokens * heads + i / tokens) * head_bytes_];
      arranged.insert(arranged.end(), head, head + head_bytes_);
    }
    return arranged;
  }

  bool by_head_;
  size_t head_bytes_;
  GuardedRows rows_;
};

// Runs of hidden keys, as of other sequences in one cache, between runs of small biases.
Matrix RandomMask(Seeded& random, size_t count) {
  std::vector<float> values;
  const auto longest = random.Pick<size_t>({3, 40, 400});
  while (values.size() < count) {
    const float value = random.Pick({-INFINITY, -INFINITY, 0.0f, -1.5f, 0.75f});
    values.resize(std::min(count, values.size() + 1 + random.Below(longest)), value);
  }
  return {random.FloatType(), values};
}

}  // namespace

AttentionProblem::AttentionProblem(Seeded& random, const fusenorm_attention_args& shape,
                                   double spread)
    : shape(shape) {
  const auto noise = [&](size_t count, double size) {
    const fusenorm_type type = random.FloatType();
    return Noise(random, type, count, 0, size);
  };
  q = noise(shape.queries * shape.heads * shape.head_dim, spread);
  k = noise(shape.keys * shape.kv_heads * shape.head_dim, spread);
  v = noise(shape.keys * shape.kv_heads * value_dim(), 1);
}

AttentionProblem RandomAttentionProblem(Seeded& random) {
  fusenorm_attention_args shape = fusenorm_attention_args_init(0, 0, 0, 0);
  const bool many_keys = random.OneIn(2);
  shape.queries = 1 + random.Below(many_keys ? 9 : 30);
  shape.keys = 1 + random.Below(many_keys ? 420 : 40);
  shape.kv_heads = 1 + random.Below(2);
  shape.heads = shape.kv_heads * random.Pick<size_t>({1, 1, 2, 3, 7});
  shape.head_dim =
      random.OneIn(3) ? 32 * (1 + random.Below(3)) : 1 + random.Below(many_keys ? 20 : 140);
  shape.causal = random.OneIn(2) ? 1 : 0;
  if (shape.causal != 0) shape.keys = std::max(shape.keys, shape.queries);
  if (shape.causal != 0 && random.OneIn(2)) shape.window = 1 + random.Below(shape.keys);
  shape.scale = random.Pick({0.0f, 0.0f, 0.11f, -0.2f});
  shape.soft_cap = random.Pick({0.0f, 0.0f, 2.5f});
  AttentionProblem problem(random, shape);
  if (random.OneIn(2)) problem.mask = RandomMask(random, shape.queries * shape.keys);
  return problem;
}

void AttentionProblem::Quantize(Seeded& random, Matrix& k_or_v, fusenorm_type format) {
  Bytes& blocks = &k_or_v == &k ? k_blocks : v_blocks;
  blocks = RandomValues(random, format, k_or_v.values.size());
  const Doubles values = ValuesOf(format, blocks);
  k_or_v.type = format;
  k_or_v.values.assign(values.begin(), values.end());
}

AttentionProblem RandomModernProblem(Seeded& random, bool narrow) {
  const size_t queries = 1 + random.Below(random.Pick<size_t>({2, 8, 40}));
  // One draw a statement: compilers evaluate a call's arguments in different orders.
  const size_t keys = queries + random.Below(400);
  const size_t kv_heads = 1 + random.Below(3);
  fusenorm_attention_args shape = Shape(queries, keys, 0, kv_heads, 0, random.OneIn(2));
  shape.heads = shape.kv_heads * random.Pick<size_t>({1, 2, 3, 5, queries > 8 ? 4u : 19u});
  const auto width = [&] {
    return random.OneIn(6) ? 1 + random.Below(70) : 32 * (1 + random.Below(2));
  };
  shape.head_dim = width();
  shape.value_dim = random.OneIn(2) ? width() : 0;
  if (shape.causal != 0 && random.OneIn(3)) shape.window = 1 + random.Below(shape.keys);
  shape.scale = random.Pick({0.0f, 0.0f, -0.2f});
  shape.soft_cap = random.Pick({0.0f, 0.0f, 0.0f, 2.5f});
  shape.narrow = narrow ? 1 : 0;
  AttentionProblem problem(random, shape);
  const auto format = [&] {
    return random.Pick({FUSENORM_Q8_0, FUSENORM_Q8_0, FUSENORM_Q4_0, FUSENORM_Q4_1, FUSENORM_Q5_0,
                        FUSENORM_Q5_1, FUSENORM_IQ4_NL, FUSENORM_MXFP4});
  };
  if (shape.head_dim % 32 == 0 && random.OneIn(2)) problem.Quantize(random, problem.k, format());
  if (problem.value_dim() % 32 == 0 && random.OneIn(2))
    problem.Quantize(random, problem.v, format());
  if (random.OneIn(2)) problem.mask = RandomMask(random, shape.queries * shape.keys);
  const fusenorm_type type = random.FloatType();
  if (problem.mask.present() && random.OneIn(2)) problem.slopes = Noise(random, type, shape.heads);
  if (random.OneIn(3)) problem.sinks = Noise(random, type, shape.heads, 3, 2);
  return problem;
}

fusenorm_attention_args Shape(size_t queries, size_t keys, size_t heads, size_t kv_heads,
                              size_t head_dim, bool causal) {
  fusenorm_attention_args shape = fusenorm_attention_args_init(queries, keys, heads, head_dim);
  shape.kv_heads = kv_heads;
  shape.causal = causal ? 1 : 0;
  return shape;
}

AttentionProblem::Runner InShards(size_t count) {
  return [count](const fusenorm_attention_args& args) {
    for (size_t index = count; index-- > 0;) RunShard(args, index, count);
    for (size_t index = count; index-- > 0;) FinishShard(args, index, count);
  };
}

testing::AssertionResult Near(const Bytes& y, const Doubles& expected, double tolerance) {
  const Doubles values = ValuesOf(FUSENORM_F32, y);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(values.at(i) - expected[i]) <= tolerance) continue;
    return testing::AssertionFailure()
           << "y[" << i << "] is " << values[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

Bytes AttentionProblem::Solve(Seeded& random, fusenorm_type y_type, const Runner& run) const {
  const GuardedHeads queries(random, q, shape.queries, shape.heads);
  const GuardedHeads keys(random, k, shape.keys, shape.kv_heads, k_blocks);
  const GuardedHeads values(random, v, shape.keys, shape.kv_heads, v_blocks);
  const GuardedRows y(random, y_type, shape.queries, shape.heads * value_dim());
  fusenorm_attention_args args = shape;
  args.q = queries.get();
  args.k = keys.get();
  args.v = values.get();
  args.y = y.output();
  std::optional<GuardedRows> added;
  if (mask.present())
    args.mask =
        added.emplace(random, mask.type, shape.queries, Encode(mask.type, mask.values)).input();
  args.scratch_bytes = ScratchBytes(args);
  const GuardedBuffer scratch(args.scratch_bytes, /*at_start=*/false);
  args.scratch = scratch.data();
  std::fill_n(scratch.data(), args.scratch_bytes, GuardedRows::kUnwritten);
  const Bytes sink_bytes = Encode(sinks.type, sinks.values),
              slope_bytes = Encode(slopes.type, slopes.values);
  if (sinks.present()) args.sinks = {sink_bytes.data(), sinks.type, 0};
  if (slopes.present()) args.slopes = {slope_bytes.data(), slopes.type, 0};
  args.workspace_bytes = WorkspaceBytes(args, kThreads);
  const GuardedBuffer workspace(args.workspace_bytes, /*at_start=*/false);
  args.workspace = workspace.data();
  std::fill_n(workspace.data(), args.workspace_bytes, GuardedRows::kUnwritten);
  run ? run(args) : Run(args);
  return y.Dense();
}

bool AttentionProblem::Sees(size_t query, size_t key) const {
  const size_t own = shape.keys - shape.queries + query;
  if (shape.causal != 0 && (key > own || (shape.window != 0 && own - key >= shape.window)))
    return false;
  return !mask.present() || mask.values[query * shape.keys + key] != -INFINITY;
}

Doubles AttentionProblem::Expected(Doubles* sizes) const {
  const size_t dim = shape.head_dim, width = value_dim();
  const double scale = shape.scale != 0 ? shape.scale : 1 / std::sqrt(static_cast<double>(dim));
  Doubles y(shape.queries * shape.heads * width);
  if (sizes != nullptr) sizes->assign(shape.queries * shape.heads, 0);
  for (size_t i = 0; i < shape.queries * shape.heads; ++i) {
    const size_t query = i / shape.heads,
                 kv_head = i % shape.heads / (shape.heads / shape.kv_heads);
    Doubles scores(shape.keys, -HUGE_VAL);
    for (size_t key = 0; key < shape.keys; ++key) {
      if (!Sees(query, key)) continue;
      double score = 0;
      for (size_t d = 0; d < dim; ++d) {
        score +=
            scale * q.values[i * dim + d] * k.values[(key * shape.kv_heads + kv_head) * dim + d];
      }
      if (shape.soft_cap != 0) score = shape.soft_cap * std::tanh(score / shape.soft_cap);
      scores[key] = score + (slopes.present() ? slopes.values[i % shape.heads] : 1.0) *
                                (mask.present() ? mask.values[query * shape.keys + key] : 0);
    }
    const double peak = *std::max_element(scores.begin(), scores.end());
    if (peak == -HUGE_VAL) continue;
    double total = sinks.present() ? std::exp(sinks.values[i % shape.heads] - peak) : 0;
    for (double& score : scores) total += score = std::exp(score - peak);
    for (size_t key = 0; key < shape.keys; ++key) {
      if (!Sees(query, key)) continue;
      double largest = 0;
      for (size_t d = 0; d < width; ++d) {
        const double value = v.values[(key * shape.kv_heads + kv_head) * width + d];
        y[i * width + d] += scores[key] / total * value;
        largest = std::max(largest, std::abs(value));
      }
      if (sizes != nullptr) (*sizes)[i] += scores[key] / total * largest;
    }
  }
  return y;
}

}  // namespace fusenorm::test
