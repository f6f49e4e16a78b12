// Seeded operands for the product's and attention's cases.

#ifndef FUSENORM_BENCH_BLOCK_NOISE_H_
#define FUSENORM_BENCH_BLOCK_NOISE_H_

#include <ggml.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <random>
#include <vector>

#include "runtime/hosts/llama/type_names.h"

namespace fusenorm::bench {

// As an engine aligns its tensors. ggml's float products are a third slower otherwise.
template <class T>
struct LineAllocator {
  using value_type = T;
  static T* allocate(size_t count) {
    return static_cast<T*>(operator new (count * sizeof(T), std::align_val_t{64}));
  }  // NOLINT(readability-identifier-naming)
  static void deallocate(T* data, size_t /*count*/) {
    operator delete (data, std::align_val_t{64});
  }  // NOLINT(readability-identifier-naming)
  bool operator==(const LineAllocator&) const = default;
};
using Floats = std::vector<float, LineAllocator<float>>;
using Stored = std::vector<char, LineAllocator<char>>;

inline Floats Noise(size_t count, unsigned seed) {
  constexpr size_t kPeriod = 131071;  // A prime, so that rows still differ.
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = i < kPeriod ? normal(random) : values[i - kPeriod];
  return values;
}

// Rows of `cols` as ggml stores them. `values` become what those stand for.
inline Stored Quantized(ggml_type type, int64_t cols, Floats& values) {
  const auto count = static_cast<int64_t>(values.size());
  Stored bytes(ggml_row_size(type, count));
  ggml_quantize_chunk(type, values.data(), bytes.data(), 0, count / cols, cols,
                      std::vector<float>(cols, 1).data());
  if (type != GGML_TYPE_F32)
    ggml_get_type_traits(type)->to_float(bytes.data(), values.data(), count);
  return bytes;
}

inline std::optional<fusenorm_type> OurType(ggml_type type) {
  return llama::WeightTypeNamed(ggml_type_name(type));
}

// A NaN counts as infinity.
inline double Worse(double worst, double error) {
  return std::isnan(error) ? INFINITY : std::max(worst, error);
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_BLOCK_NOISE_H_
