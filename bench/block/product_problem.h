// The product's cases: each type of weights, at several counts of float32 rows. Each call takes
// another copy of the weights, which together outgrow the caches.

#ifndef FUSENORM_BENCH_BLOCK_PRODUCT_PROBLEM_H_
#define FUSENORM_BENCH_BLOCK_PRODUCT_PROBLEM_H_

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "bench/block/noise.h"
#include "bench/driver/program.h"

namespace fusenorm::bench {

inline constexpr int64_t kOutputs = 4096, kInputs = 4096;

// Copies of one matrix, whose rows are drawn from a few that ggml has quantized.
class Weights {
 public:
  static constexpr int64_t kDistinct = 16;

  Weights(ggml_type type, ggml_backend_buffer_type_t where) : type(type) {
    constexpr size_t kAllBytes = 256 << 20;
    Stored bytes = Quantized(type, kInputs, distinct);
    const size_t period = bytes.size();
    bytes.resize(kOutputs / kDistinct * period);
    for (size_t i = period; i < bytes.size(); ++i) bytes[i] = bytes[i - period];
    copies_.resize(kAllBytes / bytes.size());
    for (ggml_tensor*& copy : copies_)
      copy = ggml_new_tensor_2d(context_.get(), type, kInputs, kOutputs);
    buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(context_.get(), where));
    for (ggml_tensor* copy : copies_) ggml_backend_tensor_set(copy, bytes.data(), 0, bytes.size());
  }

  ggml_tensor* Next() { return copies_[next_++ % copies_.size()]; }

  const ggml_type type;
  Floats distinct = Noise(kDistinct * kInputs, 1);

 private:
  ggml_context_ptr context_{ggml_init({1 << 20, nullptr, /*no_alloc=*/true})};
  ggml_backend_buffer_ptr buffer_;
  std::vector<ggml_tensor*> copies_;
  size_t next_ = 0;
};

class ProductProblem : public Problem {
 public:
  ProductProblem(Weights& weights, int64_t rows)
      : weights(weights), rows(rows), x(Noise(rows * kInputs, 2)), y(rows * kOutputs) {}

  static ggml_backend_buffer_type_t PlaceFor(ggml_type /*type*/) {
    return ggml_backend_cpu_buffer_type();
  }

  void SpoilOutputs() override { std::ranges::fill(y, NAN); }
  // In units of a result's spread, of which quantizing x costs a few hundredths.
  double Error() const override {
    double worst = 0;
    for (size_t i = 0; i < y.size(); i += 1 + y.size() / 1000) {
      const float* row = &x[i / kOutputs * kInputs];
      const double answer = std::inner_product(
          row, row + kInputs, &weights.distinct[i % Weights::kDistinct * kInputs], 0.0);
      worst = Worse(worst, std::abs(y[i] - answer) / std::sqrt(kInputs));
    }
    return worst;
  }
  double Tolerance() const override { return 0.1; }
  size_t Bytes() const override {
    return kOutputs * ggml_row_size(weights.type, kInputs) + (x.size() + y.size()) * sizeof(float);
  }

 protected:
  Weights& weights;
  const int64_t rows;
  Floats x, y;
};

template <class Kind>
std::vector<Entry> ProductEntries() {
  static std::unique_ptr<Weights> weights;
  std::vector<Entry> entries;
  for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
    const auto type = static_cast<ggml_type>(index);
    if (!OurType(type)) continue;
    for (const int64_t rows : {1, 4, 16, 32, 512}) {
      const auto set_up = [type, rows] {
        if (weights && weights->type != type) weights.reset();
        if (!weights) weights = std::make_unique<Weights>(type, Kind::PlaceFor(type));
        return std::make_unique<Kind>(*weights, rows);
      };
      entries.push_back(
          {ggml_type_name(type) + (", " + std::to_string(rows)) + (rows == 1 ? " row" : " rows"),
           set_up});
    }
  }
  return entries;
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_BLOCK_PRODUCT_PROBLEM_H_
