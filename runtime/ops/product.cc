#include "runtime/ops/product.h"

#include <algorithm>
#include <cmath>

#include "runtime/ops/packing.h"
#include "runtime/parallel/shard.h"
#include "runtime/parallel/workspace.h"
#include "simd/product/blocking.h"

namespace fusenorm {
namespace {

using simd::kChunk;
using simd::ProductCall;

void CheckActivation(const fusenorm_product_args& args) {
  const fusenorm_function activation = args.activation;
  if (activation != FUSENORM_APPLY_NOTHING &&
      (activation < FUSENORM_APPLY_GELU || activation > FUSENORM_APPLY_SOFT_CAP)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "activation is %d: it must be one of FUSENORM_APPLY_*",
         activation);
  }
  const bool capped = activation == FUSENORM_APPLY_SOFT_CAP;
  if (capped ? !(std::isnormal(args.soft_cap) && args.soft_cap > 0) : args.soft_cap != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "soft_cap is %g: %s", args.soft_cap,
         capped ? "it must be positive and finite" : "it needs FUSENORM_APPLY_SOFT_CAP");
  }
}

simd::Matrix ResolveGate(const fusenorm_product_args& args, const simd::Matrix& weights,
                         Operands& operands) {
  if (args.gate == nullptr) {
    if (args.gate_bias.data == nullptr) return {};
    Fail(FUSENORM_INVALID_ARGUMENT, "gate_bias is given, but gate is null");
  }
  const simd::Matrix gate = ResolveMatrix("gate", *args.gate, operands);
  if (gate.type != weights.type || gate.outputs != weights.outputs ||
      gate.inputs != weights.inputs) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "gate is [%zu, %zu] of %s: it must be as weights, [%zu, %zu] of %s", gate.outputs,
         gate.inputs, InfoOf(gate.type).name, weights.outputs, weights.inputs,
         InfoOf(weights.type).name);
  }
  return gate;
}

// As far as the choice of its kernel and its workspace.
ProductCall Outline(const fusenorm_product_args& args, const simd::Matrix& weights) {
  return {.kernel = &simd::KernelFor(weights.type, args.x.type, args.narrow != 0),
          .weights = weights,
          .gate = {},
          .gated = args.gate != nullptr,
          .bias = args.bias,
          .gate_bias = args.gate_bias,
          .activation = static_cast<simd::Activation>(args.activation),
          .soft_cap = args.soft_cap,
          .rows = args.rows,
          .x = args.x,
          .y = args.y};
}

// The checks need the default mode too: a NaN must not trap.
ProductCall Resolve(const fusenorm_product_args& args, size_t threads) {
  const DefaultFloatMode mode;
  Operands operands;
  const simd::Matrix weights = ResolveMatrix("weights", *args.weights, operands);
  CheckActivation(args);
  ProductCall call = Outline(args, weights);
  call.gate = ResolveGate(args, weights, operands);
  if (call.rows == 0) return call;
  RequireData("x", call.x.data);
  RequireData("y", call.y.data);
  if (call.x.type == FUSENORM_Q8_K && call.kernel->input_type == FUSENORM_Q8_0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "x.type is q8_k: weights of %s need q8_0 or a float type",
         InfoOf(weights.type).name);
  }
  operands.AddVector("bias", call.bias, weights.outputs);
  operands.AddVector("gate_bias", call.gate_bias, weights.outputs);
  operands.AddInput("x", call.x.data, RowInfo("x", call.x.type, "weights.inputs", weights.inputs),
                    call.rows, weights.inputs, call.x.stride);
  operands.AddOutput("y", call.y.data,
                     FloatOrQ8Info("y", call.y.type, "weights.outputs", weights.outputs), call.rows,
                     weights.outputs, call.y.stride, 0);
  if (args.workspace == nullptr) return call;
  const size_t needed = Workspace::BytesFor(simd::UsefulWorkspaceBytes(call), threads);
  if (args.workspace_bytes < needed) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "workspace_bytes is %zu: this call needs %zu on %zu threads, or a null workspace",
         args.workspace_bytes, needed, threads);
  }
  if (needed != 0)
    operands.AddOutputArray("workspace", static_cast<std::byte*>(args.workspace), needed);
  return call;
}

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
    // Preparing a row, which another core has just written, costs more than decoding an output.
    constexpr size_t kCostOfRow = 4;
    const size_t cols = call.matrices() * chunks_ * kChunk;
    const auto cost = [&](size_t bands) {
      return cols * bands + kCostOfRow * call.rows * DivCeil(shards_, bands);
    };
    // A tile's rows stay together, and read the weights once.
    const size_t tile_rows = call.kernel->tiles.rows;
    const size_t most_bands = std::min(shards_, DivCeil(call.rows, tile_rows));
    bands_ = DivCeil(shards_, chunks_);
    for (size_t bands = bands_ + 1; bands <= most_bands; ++bands) {
      if (cost(bands) < cost(bands_)) bands_ = bands;
    }
    unit_ = call.rows >= 4 * bands_ * tile_rows ? tile_rows : 1;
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

  const ProductCall& call_;
  decltype(simd::ProductKernels::multiply) multiply_ = simd::ActiveProductKernels().multiply;
  size_t chunks_;
  size_t shards_;
  size_t bands_;
  size_t unit_;  // Of rows: whole tiles, if there are enough to go round.
};

}  // namespace

size_t ProductWorkspaceBytes(const fusenorm_product_args& args, size_t threads) {
  if (threads == 0) Fail(FUSENORM_INVALID_ARGUMENT, "threads is 0: it must be at least 1");
  const ProductCall call = Outline(args, ResolveShape("weights", *args.weights));
  return Workspace::BytesFor(simd::UsefulWorkspaceBytes(call), threads);
}

void RunProduct(const fusenorm_product_args& args, Pool* pool) {
  const size_t threads = pool == nullptr ? 1 : pool->threads;
  const ProductCall call = Resolve(args, threads);
  if (call.rows == 0) return;
  const size_t nanos = EstimatedNanos(call);
  const Grid grid(call, ShardCount(pool, SIZE_MAX, nanos));
  Workspace workspace(args.workspace, simd::UsefulWorkspaceBytes(call), threads);
  ForEachShard(pool, grid.shards(), nanos, [&](size_t shard) {
    workspace.Lend(shard * threads / grid.shards(),
                   [&](std::span<std::byte> memory) { grid.Run(shard, memory); });
  });
}

void RunProductShard(const fusenorm_product_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const ProductCall call = Resolve(args, 1);
  if (call.rows == 0) return;
  const DefaultFloatMode mode;
  const Grid grid(call, count);
  if (index >= grid.shards()) return;
  Workspace(args.workspace, simd::UsefulWorkspaceBytes(call), 1)
      .Lend(0, [&](std::span<std::byte> memory) { grid.Run(index, memory); });
}

}  // namespace fusenorm
