#include "runtime/ops/pointwise.h"

#include <algorithm>
#include <cmath>

#include "runtime/ops/norm.h"
#include "runtime/ops/packing.h"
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

void RunNormAndQuantize(const fusenorm_args& args, const Tensor& quantized, Pool* pool) {
  constexpr size_t kGroupValues = 4096;
  const size_t group = DivCeil(kGroupValues, args.cols);
  const Tensor y{args.y.data, FUSENORM_F32, args.cols, args.y.stride};
  ForEachRange(pool, args.rows, /*nanos=*/args.rows * args.cols / 3, [&](Range rows) {
    for (size_t first = rows.begin; first < rows.end; first += group) {
      fusenorm_args part = args;
      part.rows = std::min(group, rows.end - first);
      for (fusenorm_input* input : {&part.x, &part.residual}) {
        if (input->data == nullptr) continue;
        input->data = static_cast<const std::byte*>(input->data) + first * input->stride;
      }
      for (fusenorm_output* output : {&part.y, &part.sum}) {
        if (output->data == nullptr) continue;
        output->data = static_cast<std::byte*>(output->data) + first * output->stride;
      }
      RunNorm(part, nullptr);
      RunConvert(part.rows, args.cols, y.From(first).input(), quantized.From(first).output(),
                 nullptr);
    }
  });
}

void RunSplitHeads(const Tensor& x, size_t tokens, size_t head_dim, float* to, size_t head_floats,
                   Pool* pool) {
  const size_t nanos = tokens * x.cols / 4;
  ForEachRowPart(pool, tokens, x.cols / head_dim, nanos, [&](size_t token, Range heads) {
    for (size_t head = heads.begin; head < heads.end; ++head) {
      std::copy_n(x.Row(token) + head * head_dim, head_dim,
                  to + head * head_floats + token * head_dim);
    }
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

}  // namespace fusenorm
