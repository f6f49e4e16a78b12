#include "runtime/ops/matmul.h"

#include <algorithm>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

// Roughly what one core does in a nanosecond.
constexpr size_t kBytesPerNano = 16;
constexpr size_t kProductsPerNano = 40;
// Rows are split only when there are too few panels to go round, and not finer than this.
constexpr size_t kMinShardRows = 24;

}  // namespace

void RunMatmul(const simd::MatmulCall& call, Pool* pool) {
  const simd::PackedMatrix& weights = *call.weights;
  const simd::ProductKernel& kernel = *weights.kernel;
  const size_t panels = PanelsOf(weights);
  const size_t products = call.rows * panels * kernel.panel_rows * weights.inputs;
  const size_t nanos =
      std::max(kernel.packed_bytes(weights) / kBytesPerNano, products / kProductsPerNano);
  const size_t shards =
      ShardCount(pool, panels * std::max<size_t>(1, call.rows / kMinShardRows), nanos);
  const size_t across = std::min(shards, panels);
  const size_t down = shards / across;
  ForEachShard(pool, across * down, nanos, [&](size_t shard) {
    const Range rows = ShardOf(call.rows, shard % down, down);
    simd::MatmulCall share = call;
    share.rows = rows.end - rows.begin;
    share.x = static_cast<const std::byte*>(call.x) + rows.begin * call.x_stride;
    share.y = call.y + rows.begin * (call.y_stride / sizeof(float));
    // Unlike ShardOf, this spreads the larger shards evenly among the threads.
    kernel.multiply(share, shard / down * panels / across, (shard / down + 1) * panels / across);
  });
}

void RunLookUp(std::span<const simd::PackedMatrix* const> tables, std::span<const Tensor> indices,
               float scale, size_t tokens, const Tensor& y, Pool* pool) {
  ForEachRange(pool, tokens, /*nanos=*/tokens * y.cols, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      for (size_t i = 0; i < tables.size(); ++i) {
        const auto row = static_cast<size_t>(indices[i].Index(token));
        tables[i]->kernel->read_row(*tables[i], row, scale, /*accumulate=*/i > 0, y.Row(token));
      }
    }
  });
}

}  // namespace fusenorm
