#include "runtime/ops/pointwise.h"

#include <cmath>

#include "runtime/parallel/shard.h"
#include "simd/pointwise/pointwise.h"

namespace fusenorm {

void RunAdd(const Tensor& a, const Tensor& b, size_t tokens, const Tensor& y, Pool* pool) {
  const auto add = simd::ActivePointwiseKernels().add;
  ForEachRange(pool, tokens, /*nanos=*/tokens * y.cols / 6, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      add(a.Row(token), b.Row(token), y.cols, y.Row(token));
    }
  });
}

void RunRopeAngles(const Tensor& positions, std::span<const float> frequencies, size_t tokens,
                   const Tensor& angles, Pool* pool) {
  const size_t half = frequencies.size();
  ForEachRange(pool, tokens, /*nanos=*/tokens * half * 20, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      const auto position = static_cast<float>(positions.Index(token));
      float* row = angles.Row(token);
      for (size_t j = 0; j < half; ++j) {
        // Rounded to float32, as it was when the models were trained.
        const double angle = position * frequencies[j];
        row[j] = static_cast<float>(std::cos(angle));
        row[half + j] = static_cast<float>(std::sin(angle));
      }
    }
  });
}

void RunRope(const Tensor& x, const Tensor& angles, size_t tokens, const Tensor& y, Pool* pool) {
  const auto rotate = simd::ActivePointwiseKernels().rotate;
  ForEachRange(pool, tokens, /*nanos=*/tokens * x.cols / 4, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      rotate(x.Row(token), angles.Row(token), x.cols / angles.cols, angles.cols / 2, y.Row(token));
    }
  });
}

}  // namespace fusenorm
