#include "runtime/ops/product.h"

#include <algorithm>
#include <cmath>

#include "runtime/ops/packing.h"
#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::kChunk;
using simd::MatmulCall;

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

const std::byte* ResolveGate(const fusenorm_product_args& args, const simd::PackedMatrix& weights) {
  if (args.gate == nullptr) {
    if (args.gate_bias.data == nullptr) return nullptr;
    Fail(FUSENORM_INVALID_ARGUMENT, "gate_bias is given, but gate is null");
  }
  const simd::PackedMatrix gate = ResolveMatrix("gate", *args.gate);
  if (gate.type != weights.type || gate.outputs != weights.outputs ||
      gate.inputs != weights.inputs) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "gate is [%zu, %zu] of %s: it must be as weights, [%zu, %zu] of %s", gate.outputs,
         gate.inputs, InfoOf(gate.type).name, weights.outputs, weights.inputs,
         InfoOf(weights.type).name);
  }
  return gate.data;
}

// The checks need the default mode too: a NaN must not trap.
MatmulCall Resolve(const fusenorm_product_args& args) {
  const DefaultFloatMode mode;
  const simd::PackedMatrix weights = ResolveMatrix("weights", *args.weights);
  CheckActivation(args);
  MatmulCall call{.weights = weights,
                  .gate = ResolveGate(args, weights),
                  .bias = args.bias,
                  .gate_bias = args.gate_bias,
                  .activation = static_cast<simd::Activation>(args.activation),
                  .soft_cap = args.soft_cap,
                  .rows = args.rows,
                  .x = args.x,
                  .y = args.y};
  if (call.rows == 0) return call;
  RequireData("x", call.x.data);
  RequireData("y", call.y.data);
  Operands operands;
  operands.AddInputArray("weights.data", weights.data, weights.bytes());
  operands.AddInputArray("gate.data", call.gate, weights.bytes());
  operands.AddVector("bias", call.bias, weights.outputs);
  operands.AddVector("gate_bias", call.gate_bias, weights.outputs);
  operands.AddInput("x", call.x.data,
                    FloatOrQ8Info("x", call.x.type, "weights.inputs", weights.inputs), call.rows,
                    weights.inputs, call.x.stride);
  operands.AddOutput("y", call.y.data,
                     FloatOrQ8Info("y", call.y.type, "weights.outputs", weights.outputs), call.rows,
                     weights.outputs, call.y.stride, 0);
  return call;
}

size_t Matrices(const MatmulCall& call) { return call.gate == nullptr ? 1 : 2; }

size_t EstimatedNanos(const MatmulCall& call) {
  // Roughly what one core does in a nanosecond.
  constexpr size_t kBytes = 16;
  const size_t products = IsFloat(call.weights.type) ? 40 : 160;
  const size_t weights = Matrices(call) * call.weights.stored_rows() * call.weights.inputs;
  return std::max(Matrices(call) * call.weights.bytes() / kBytes,
                  DivCeil(weights, products) * call.rows);
}

// Shards as bands of rows, each cut into shares of the outputs. Each band reads all the weights,
// and each share of the outputs all of its band's x, so the best shards are about square.
class Grid {
 public:
  // Of `most` shards, unless there are fewer chunks of y.
  Grid(const MatmulCall& call, size_t most)
      : call_(call),
        chunks_(DivCeil(call.weights.outputs, kChunk)),
        shards_(std::min({most, call.rows * chunks_, kMostShards})) {
    // A row costs more than an output: it is prepared each time, and another core has just written
    // it.
    constexpr size_t kCostOfRow = 16;
    const size_t cols = Matrices(call) * chunks_ * kChunk;
    const auto cost = [&](size_t bands) {
      return cols * bands + kCostOfRow * call.rows * DivCeil(shards_, bands);
    };
    // Few rows stay together, and stream the weights once.
    const size_t most_bands = std::min(shards_, DivCeil(call.rows, simd::kStreamedRows));
    bands_ = DivCeil(shards_, chunks_);
    for (size_t bands = bands_ + 1; bands <= most_bands; ++bands) {
      if (cost(bands) < cost(bands_)) bands_ = bands;
    }
    const size_t tile_rows = call.weights.kernel->tile_rows;
    unit_ = call.rows >= 4 * bands_ * tile_rows ? tile_rows : 1;
  }

  size_t shards() const { return shards_; }

  // Consecutive shards share a band, and a thread takes consecutive shards: so rows stay on one
  // core from op to op.
  void Run(size_t shard) const {
    const size_t band = ((shard + 1) * bands_ - 1) / shards_;
    const Range peers{band * shards_ / bands_, (band + 1) * shards_ / bands_};
    // A band with more shards has more rows.
    const auto row_at = [&](size_t first_shard) {
      return std::min(call_.rows, DivCeil(call_.rows, unit_) * first_shard / shards_ * unit_);
    };
    const auto chunk_at = [&](size_t i) { return (i - peers.begin) * chunks_ / peers.size(); };
    const Range rows{row_at(peers.begin), row_at(peers.end)};
    if (rows.size() != 0) multiply_(call_, rows, {chunk_at(shard), chunk_at(shard + 1)});
  }

 private:
  static constexpr size_t kMostShards = 4096;

  const MatmulCall& call_;
  decltype(simd::MatmulKernels::multiply) multiply_ = simd::ActiveMatmulKernels().multiply;
  size_t chunks_;
  size_t shards_;
  size_t bands_;
  size_t unit_;  // Of rows: whole tiles, if there are enough to go round.
};

}  // namespace

void RunProduct(const fusenorm_product_args& args, Pool* pool) {
  const MatmulCall call = Resolve(args);
  if (call.rows == 0) return;
  const size_t nanos = EstimatedNanos(call);
  const Grid grid(call, ShardCount(pool, SIZE_MAX, nanos));
  ForEachShard(pool, grid.shards(), nanos, [&](size_t shard) { grid.Run(shard); });
}

void RunProductShard(const fusenorm_product_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const MatmulCall call = Resolve(args);
  if (call.rows == 0) return;
  const DefaultFloatMode mode;
  const Grid grid(call, count);
  if (index < grid.shards()) grid.Run(index);
}

}  // namespace fusenorm
