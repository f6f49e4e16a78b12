#include "runtime/ops/matmul.h"

#include <algorithm>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

// Roughly what one core does in a nanosecond.
constexpr size_t kBytesPerNano = 16;
constexpr size_t kProductsPerNano = 40;

}  // namespace

void RunMatmul(const simd::MatmulCall& call, Pool* pool) {
  const simd::PackedMatrix& weights = *call.weights;
  const simd::ProductKernel& kernel = *weights.kernel;
  const size_t panels = PanelsOf(weights);
  const size_t products = call.rows * panels * kernel.panel_rows * weights.inputs;
  const size_t nanos =
      std::max(kernel.packed_bytes(weights) / kBytesPerNano, products / kProductsPerNano);
  // Rows are split only when there are too few panels to go round, since each share of them reads
  // the weights again.
  const size_t across = ShardCount(pool, panels, nanos);
  const size_t threads = ThreadsFor(pool, nanos);
  // Several shards for each thread, as they will not share out evenly.
  const size_t down = across >= threads ? 1 : std::min(call.rows, DivCeil(4 * threads, across));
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
  ForEachColumnPart(pool, tokens, y.cols, /*nanos=*/tokens * y.cols, [&](size_t token, Range cols) {
    for (size_t i = 0; i < tables.size(); ++i) {
      const auto row = static_cast<size_t>(indices[i].Index(token));
      tables[i]->kernel->read_row(*tables[i], row, cols.begin, cols.end, scale,
                                  /*accumulate=*/i > 0, y.Row(token));
    }
  });
}

}  // namespace fusenorm
