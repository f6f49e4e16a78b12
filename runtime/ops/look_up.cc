#include "runtime/ops/look_up.h"

#include <algorithm>

#include "runtime/parallel/shard.h"
#include "simd/pointwise/pointwise.h"

namespace fusenorm {

void RunLookUp(std::span<const simd::Matrix* const> tables, std::span<const Tensor> indices,
               float scale, size_t tokens, const Tensor& y, Pool* pool) {
  const auto convert = simd::ActiveProductKernels().convert;
  const auto add = simd::ActivePointwiseKernels().add;
  constexpr size_t kRun = 1024;
  const size_t nanos = tokens * y.cols;
  ForEachRowPart(pool, tokens, DivCeil(y.cols, kRun), nanos, [&](size_t token, Range runs) {
    for (size_t run = runs.begin; run < runs.end; ++run) {
      const Range cols{run * kRun, std::min((run + 1) * kRun, y.cols)};
      float* sum = y.Row(token) + cols.begin;
      float term[kRun];
      for (size_t i = 0; i < tables.size(); ++i) {
        const auto row = static_cast<size_t>(indices[i].Index(token));
        convert(tables[i]->At(row, cols.begin), tables[i]->type, cols.size(), FUSENORM_F32,
                i == 0 ? sum : term);
        if (i > 0) add(sum, term, cols.size(), sum);
      }
      for (size_t c = 0; c < cols.size() && scale != 1; ++c) sum[c] *= scale;
    }
  });
}

}  // namespace fusenorm
