#include "runtime/ops/product.h"

#include <algorithm>

#include "runtime/ops/operands.h"
#include "runtime/ops/product_checks.h"
#include "runtime/parallel/shard.h"
#include "runtime/parallel/workspace.h"
#include "simd/product/blocking.h"

namespace fusenorm {
namespace {

using simd::kChunk;
using simd::ProductCall;

size_t EstimatedNanos(const ProductCall& call) {
  // Roughly what one core does in a nanosecond.
  constexpr size_t kBytes = 16;
  const size_t products = IsFloat(call.weights.type) ? 40 : 160;
  const size_t rows = call.matrices() * RoundUp(call.weights.outputs, kChunk);
  return std::max(rows * call.weights.row_bytes() / kBytes,
                  DivCeil(rows * call.weights.inputs, products) * call.rows);
}

// Shards as bands of rows, each cut into shares of the outputs. Each band reads all the weights,
// and each share of the outputs all of its band's x, so the best shards are about square.
class Grid {
 public:
  // Of `most` shards, unless there are fewer chunks of y.
  Grid(const ProductCall& call, size_t most)
      : call_(call),
        chunks_(DivCeil(call.weights.outputs, kChunk)),
        shards_(std::min({most, call.rows * chunks_, kMostShards})) {
    // A tile's rows stay together, and read the weights once.
    const size_t tile_rows = call.kernel->tiles.rows;
    const size_t most_bands = std::min(shards_, DivCeil(call.rows, tile_rows));
    bands_ = DivCeil(shards_, chunks_);
    size_t least = SIZE_MAX;
    for (size_t bands = bands_; bands <= most_bands && most_bands > 1; ++bands) {
      const size_t cost =
          std::max(CostOfShard(shards_ / bands), CostOfShard(DivCeil(shards_, bands)));
      if (cost < least) least = cost, bands_ = bands;
    }
    unit_ = call.rows >= 8 * bands_ * tile_rows ? tile_rows : 1;
  }

  size_t shards() const { return shards_; }

  // Consecutive shards share a band, and a thread takes consecutive shards: so rows stay on one
  // core from op to op.
  void Run(size_t shard, std::span<std::byte> workspace) const {
    const size_t band = ((shard + 1) * bands_ - 1) / shards_;
    const Range peers{band * shards_ / bands_, (band + 1) * shards_ / bands_};
    // A band with more shards has more rows.
    const auto row_at = [&](size_t first_shard) {
      return std::min(call_.rows, DivCeil(call_.rows, unit_) * first_shard / shards_ * unit_);
    };
    const auto chunk_at = [&](size_t i) { return (i - peers.begin) * chunks_ / peers.size(); };
    const Range rows{row_at(peers.begin), row_at(peers.end)};
    if (rows.size() != 0) multiply_(call_, rows, {chunk_at(shard), chunk_at(shard + 1)}, workspace);
  }

 private:
  static constexpr size_t kMostShards = 4096;

  // Of the largest in a band of that many, counted in values of y. Decoding an output's weights
  // costs several, and preparing a row, which another core has just written, costs more.
  size_t CostOfShard(size_t peers) const {
    constexpr size_t kCostOfOutput = 6, kCostOfRow = 4 * kCostOfOutput;
    const size_t rows = DivCeil(call_.rows * peers, shards_);
    const size_t cols = call_.matrices() * DivCeil(chunks_, peers) * kChunk;
    return rows * cols + kCostOfOutput * cols + kCostOfRow * rows;
  }

  const ProductCall& call_;
  decltype(simd::ProductKernels::multiply) multiply_ = simd::ActiveProductKernels().multiply;
  size_t chunks_;
  size_t shards_;
  size_t bands_;
  size_t unit_;  // Of rows: whole tiles, if there are enough to go round.
};

template <class Use>
void WithShards(const CheckedCall& checked, size_t most, const Use& use) {
  checked.routing ? use(ExpertShards(checked.call, *checked.routing, most))
                  : use(Grid(checked.call, most));
}

}  // namespace

size_t ProductWorkspaceBytes(const fusenorm_product_args& args, size_t threads) {
  if (threads == 0) Fail(FUSENORM_INVALID_ARGUMENT, "threads is 0: it must be at least 1");
  return Workspace::BytesFor(simd::UsefulWorkspaceBytes(Outline(args)), threads);
}

void RunProduct(const fusenorm_product_args& args, Pool* pool) {
  const size_t threads = pool == nullptr ? 1 : pool->threads;
  const CheckedCall checked = Resolve(args, threads);
  const ProductCall& call = checked.call;
  if (call.rows == 0) return;
  const size_t nanos = EstimatedNanos(call) * (checked.routing ? args.used : 1);
  Workspace workspace(args.workspace, simd::UsefulWorkspaceBytes(call), threads);
  WithShards(checked, ShardCount(pool, SIZE_MAX, nanos), [&](const auto& all) {
    ForEachShard(pool, all.shards(), nanos, [&](size_t shard) {
      workspace.Lend(shard * threads / all.shards(),
                     [&](std::span<std::byte> memory) { all.Run(shard, memory); });
    });
  });
}

void RunProductShard(const fusenorm_product_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const CheckedCall checked = Resolve(args, 1);
  if (checked.call.rows == 0) return;
  const DefaultFloatMode mode;
  WithShards(checked, count, [&](const auto& all) {
    if (index >= all.shards()) return;
    Workspace(args.workspace, simd::UsefulWorkspaceBytes(checked.call), 1)
        .Lend(0, [&](std::span<std::byte> memory) { all.Run(index, memory); });
  });
}

}  // namespace fusenorm
