#include "runtime/ops/pointwise.h"

#include <cmath>

#include "runtime/parallel/shard.h"
#include "simd/pointwise/pointwise.h"

namespace fusenorm {

void RunAdd(const Tensor& a, const Tensor& b, size_t tokens, const Tensor& y, Pool* pool) {
  const auto add = simd::ActivePointwiseKernels().add;
  ForEachColumnPart(pool, tokens, y.cols, /*nanos=*/tokens * y.cols / 6,
                    [&](size_t token, Range cols) {
                      add(a.Row(token) + cols.begin, b.Row(token) + cols.begin, cols.size(),
                          y.Row(token) + cols.begin);
                    });
}

void RunRopeAngles(const Tensor& positions, std::span<const float> frequencies, size_t tokens,
                   const Tensor& angles, Pool* pool) {
  const size_t half = frequencies.size();
  ForEachColumnPart(pool, tokens, half, /*nanos=*/tokens * half * 20,
                    [&](size_t token, Range cols) {
                      const auto position = static_cast<float>(positions.Index(token));
                      float* row = angles.Row(token);
                      for (size_t j = cols.begin; j < cols.end; ++j) {
                        // Rounded to float32, as it was when the models were trained.
                        const double angle = position * frequencies[j];
                        row[j] = static_cast<float>(std::cos(angle));
                        row[half + j] = static_cast<float>(std::sin(angle));
                      }
                    });
}

void RunRope(const Tensor& x, const Tensor& angles, size_t tokens, const Tensor& y, Pool* pool) {
  const auto rotate = simd::ActivePointwiseKernels().rotate;
  const size_t nanos = tokens * x.cols / 4;
  ForEachRowPart(pool, tokens, x.cols / angles.cols, nanos, [&](size_t token, Range heads) {
    const size_t col = heads.begin * angles.cols;
    rotate(x.Row(token) + col, angles.Row(token), heads.size(), angles.cols / 2,
           y.Row(token) + col);
  });
}

}  // namespace fusenorm
