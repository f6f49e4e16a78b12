// Attention's cases: the last tokens of a sequence, over an f16 cache and a mask as llama.cpp has
// them. A few queries take another copy of the cache in each call, and those together outgrow the
// CPU's.

#ifndef FUSENORM_BENCH_BLOCK_ATTENTION_PROBLEM_H_
#define FUSENORM_BENCH_BLOCK_ATTENTION_PROBLEM_H_

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "bench/block/noise.h"
#include "bench/driver/program.h"

namespace fusenorm::bench {

inline constexpr int64_t kHeads = 8, kKvHeads = 2;

struct AttentionShape {
  int64_t dim, keys, queries;
};

class AttentionProblem : public Problem, protected AttentionShape {
 public:
  explicit AttentionProblem(AttentionShape shape) : AttentionShape(shape) {
    Stored one = Quantized(GGML_TYPE_F16, dim, cache);
    for (size_t i = 0; i < copies; ++i) stored_.insert(stored_.end(), one.begin(), one.end());
    for (int64_t i = 0; i < queries; ++i) {
      std::fill(mask.begin() + i * keys + SeenBy(i), mask.begin() + (i + 1) * keys,
                ggml_fp32_to_fp16(-INFINITY));
    }
  }

  void SpoilOutputs() override { std::ranges::fill(y, NAN); }
  // In units of a result's spread.
  double Error() const override {
    double worst = 0;
    for (const int64_t row : {int64_t{0}, queries * kHeads - 1}) {
      const int64_t seen = SeenBy(row / kHeads);
      std::vector<double> sums(dim);
      double total = 0;
      for (int64_t key = 0; key < seen; ++key) {
        const float* k = &cache[(key * kKvHeads + row % kHeads * kKvHeads / kHeads) * dim];
        const double weight =
            std::exp(std::inner_product(k, k + dim, &q[row * dim], 0.0) / std::sqrt(dim));
        total += weight;
        for (int64_t i = 0; i < dim; ++i) sums[i] += weight * k[cache.size() / 2 + i];
      }
      for (int64_t i = 0; i < dim; ++i)
        worst = Worse(worst, std::abs(y[row * dim + i] - sums[i] / total) * std::sqrt(seen));
    }
    return worst;
  }
  double Tolerance() const override { return 0.1; }
  size_t Bytes() const override { return cache.size() * sizeof(ggml_fp16_t); }

 protected:
  int64_t SeenBy(int64_t query) const { return keys - queries + query + 1; }
  size_t NextCopy() { return next_++ % copies; }
  // Its keys, and half of Bytes() later its values.
  char* NextCache() { return stored_.data() + NextCopy() * Bytes(); }

  Floats q = Noise(queries * kHeads * dim, 1), y = q;
  Floats cache = Noise(2 * keys * kKvHeads * dim, 2);  // [2, keys, kKvHeads, dim]
  std::vector<ggml_fp16_t> mask = std::vector<ggml_fp16_t>(queries * keys);
  const size_t copies = queries > 4 ? 1 : (64 << 20) / cache.size();

 private:
  Stored stored_;
  size_t next_ = 0;
};

template <class Kind>
std::vector<Entry> AttentionEntries() {
  std::vector<Entry> entries;
  for (const int64_t dim : {64, 128, 256}) {
    for (const auto& [keys, name] : {std::pair(512, "512"), {8192, "8,192"}, {32768, "32,768"}}) {
      for (const int64_t queries : {1, 4, 512}) {
        entries.push_back({"heads of " + std::to_string(dim) + " on " + name + " keys, " +
                               std::to_string(queries) + (queries == 1 ? " query" : " queries"),
                           [shape = AttentionShape{dim, keys, queries}] {
                             return std::make_unique<Kind>(shape);
                           }});
      }
    }
  }
  return entries;
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_BLOCK_ATTENTION_PROBLEM_H_
