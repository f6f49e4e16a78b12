// With many shards, on the shapes of models that people run, none has much more work than the mean.
// A shard's work is read off what it writes.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "fusenorm/attention.hpp"
#include "fusenorm/product.hpp"
#include "fusenorm/recurrent.hpp"

namespace fusenorm::test {
namespace {

constexpr float kUnwritten = 12345;
constexpr size_t kChunk = 32, kQueriesTogether = 48;

// Rows of which only the first value is watched.
class Watched {
 public:
  Watched(size_t rows, size_t cols) : values_(rows * cols), cols_(cols) {
    for (size_t i = 0; i < rows; ++i) values_[i * cols] = kUnwritten;
  }
  float* data() { return values_.data(); }

  // The sum of weight(row) over those written since the last time.
  template <class Weight>
  double Take(const Weight& weight) {
    double sum = 0;
    for (size_t i = 0, rows = values_.size() / cols_; i < rows; ++i) {
      if (values_[i * cols_] != kUnwritten) sum += weight(i), values_[i * cols_] = kUnwritten;
    }
    return sum;
  }

 private:
  std::vector<float> values_;
  size_t cols_;
};

// work(index, count) runs a shard. A call that is only `pieces` of equal work, which cannot be cut,
// need be no more even than those allow.
template <class Work>
void ExpectEven(const std::string& shape, size_t pieces, const Work& work) {
  std::printf("%-66s", shape.c_str());
  for (const size_t count : {16, 64, 128}) {
    std::vector<double> each(count);
    for (size_t i = 0; i < count; ++i) each[i] = work(i, count);
    const auto shards = static_cast<double>(count),
               mean_pieces = static_cast<double>(pieces) / shards;
    const double ratio = std::ranges::max(each) * shards / std::reduce(each.begin(), each.end());
    std::printf(" %.2f", ratio);
    EXPECT_LE(ratio, std::max(1.15, 1.001 * std::ceil(mean_pieces) / mean_pieces))
        << shape << " in " << count;
  }
  std::puts("");
}

std::string Of(size_t count, const char* what) { return std::to_string(count) + ' ' + what; }

double One(size_t /*row*/) { return 1; }

// How a product is cut does not depend on its depth, so that is small.
TEST(Balance, Products) {
  for (const size_t outputs : {512, 1024, 2048, 2880, 4096, 8192, 14336}) {
    for (const size_t rows : {1, 4, 32, 512}) {
      const std::vector<char> blocks(outputs * 18);
      const std::vector<float> x(rows * kChunk);
      Watched y(rows * outputs / kChunk, kChunk);
      const fusenorm_matrix weights =
          fusenorm_matrix_of(Input(blocks.data(), FUSENORM_Q4_0), outputs, kChunk);
      fusenorm_product_args args = fusenorm_product_args_init(&weights, rows);
      args.x = Input(x.data());
      args.y = Output(y.data());
      // A few rows cost little beside the weights, which cutting them would read twice.
      ExpectEven(Of(rows, "rows by ") + Of(outputs, "outputs"),
                 (rows > 4 ? rows : 1) * outputs / kChunk, [&](size_t index, size_t count) {
                   RunShard(args, index, count);
                   return y.Take(One);
                 });
    }
  }
}

// Reading an expert's chunk of weights counts as six rows. With `crowded`, every token has expert
// 0.
void ExpectEvenMixture(size_t experts, size_t used, size_t outputs, size_t tokens, bool crowded) {
  const size_t chunks = outputs / kChunk;
  std::mt19937 random(1);
  std::vector<int32_t> all(experts), ids;
  std::iota(all.begin(), all.end(), 0);
  for (size_t token = 0; token < tokens; ++token) {
    std::shuffle(all.begin() + (crowded ? 1 : 0), all.end(), random);
    ids.insert(ids.end(), all.data(), all.data() + used);
  }
  const std::vector<char> blocks(experts * outputs * 18);
  const std::vector<float> x(tokens * kChunk);
  Watched y(ids.size() * chunks, kChunk);
  const fusenorm_matrix weights =
      fusenorm_matrix_of(Input(blocks.data(), FUSENORM_Q4_0), outputs, kChunk);
  fusenorm_product_args args = fusenorm_product_args_init(&weights, tokens);
  args.x = Input(x.data());
  args.y = Output(y.data());
  args.ids = ids.data(), args.used = used, args.experts = experts;
  const std::string shape = Of(tokens, crowded ? "crowded tokens on " : "tokens on ") +
                            Of(used, "of ") + Of(experts, "experts of ") + Of(outputs, "outputs");
  ExpectEven(shape, ids.size() * chunks, [&](size_t index, size_t count) {
    RunShard(args, index, count);
    std::vector<bool> read(experts * chunks);
    return y.Take([&](size_t i) {
      auto chunk = read[ids[i / chunks] * chunks + i % chunks];
      const bool first = !chunk;
      chunk = true;
      return first ? 7.0 : 1.0;
    });
  });
}

TEST(Balance, Mixtures) {
  const size_t shapes[][3] = {
      {128, 8, 768}, {128, 8, 2048}, {32, 4, 2880}, {256, 8, 512}, {256, 8, 2048}};
  for (const auto& [experts, used, outputs] : shapes) {
    ExpectEvenMixture(experts, used, outputs, 1, false);
    for (const bool crowded : {false, true})
      ExpectEvenMixture(experts, used, outputs, 512, crowded);
  }
}

// As llama.cpp calls it, with a mask. The work is counted as if that were causal, but it hides
// every key, which is quicker and is cut alike.
void ExpectEvenAttention(size_t heads, size_t kv_heads, size_t dim, size_t queries, size_t keys) {
  const std::vector<float> zeros(std::max(queries * heads, keys * kv_heads) * dim),
      mask(queries * keys, queries > 1 ? -INFINITY : 0);
  const size_t blocks = keys / 128;
  fusenorm_attention_args args = fusenorm_attention_args_init(queries, keys, heads, dim);
  args.kv_heads = kv_heads, args.narrow = 1;
  args.q.data = args.k.data = args.v.data = zeros.data();
  args.mask = Input(mask.data());
  Watched y(queries * heads, dim);
  args.y = Output(y.data());
  std::vector<char> workspace(args.workspace_bytes = WorkspaceBytes(args, 1));
  args.workspace = workspace.data();
  // The sums of each head and key block come first in it.
  Watched states(ScratchBytes(args) / sizeof(float) / dim + 1, dim);
  args.scratch = states.data(), args.scratch_bytes = ScratchBytes(args);
  const std::string shape = Of(queries, "queries on ") + Of(keys, "keys, ") + Of(heads, "and ") +
                            Of(kv_heads, "heads of ") + std::to_string(dim);
  ExpectEven(shape, queries == 1 ? kv_heads * blocks : queries * heads / kQueriesTogether,
             [&](size_t index, size_t count) {
               RunShard(args, index, count);
               if (queries == 1)
                 return states.Take([&](size_t i) { return i < heads * blocks ? 1.0 : 0.0; });
               return y.Take([&](size_t i) {
                 const size_t seen = keys - queries + i / heads + 1;
                 return static_cast<double>(seen);
               });
             });
}

TEST(Balance, Attention) {
  const size_t shapes[][3] = {{32, 8, 128}, {32, 4, 128}, {64, 8, 64}, {16, 2, 256}};
  for (const auto& [heads, kv_heads, dim] : shapes) {
    for (const size_t queries : {1, 512}) {
      for (const size_t keys : {512, 8192})
        ExpectEvenAttention(heads, kv_heads, dim, queries, keys);
    }
  }
}

// How it is cut does not depend on the tokens.
TEST(Balance, DeltaNet) {
  constexpr size_t kHeads = 32, kDim = 128;
  const std::vector<float> zeros(kHeads * kDim);
  Watched y(kHeads * kDim / kChunk, kChunk);
  fusenorm_delta_net_args args = fusenorm_delta_net_args_init(1, kHeads, kDim);
  args.q = args.k = args.v = args.decay = args.beta = Input(zeros.data());
  args.y = Output(y.data());
  ExpectEven("a delta net of 32 heads of 128", SIZE_MAX, [&](size_t index, size_t count) {
    RunShard(args, index, count);
    return y.Take(One);
  });
}

}  // namespace
}  // namespace fusenorm::test
