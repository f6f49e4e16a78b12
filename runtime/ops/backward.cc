#include "runtime/ops/backward.h"

#include <utility>

#include "runtime/ops/operands.h"
#include "runtime/parallel/shard.h"
#include "simd/norm/backward.h"

namespace fusenorm {
namespace {

using simd::BackwardCall;

// Checks the call and resolves its strides.
BackwardCall Resolve(const fusenorm_backward_args& args) {
  const DefaultFloatMode mode;
  BackwardCall call{args};
  if (call.kind != FUSENORM_LAYER_NORM && call.kind != FUSENORM_RMS_NORM) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "kind is %d: it must be FUSENORM_LAYER_NORM or FUSENORM_RMS_NORM", call.kind);
  }
  CheckEps(call.eps);
  RequireFinite("weight_offset", call.weight_offset);
  if (call.cols == 0) call.rows = 0;
  if (call.cols == 0) return call;

  Operands operands;
  if (call.rows != 0) {
    RequireData("x", call.x.data);
    RequireData("dy", call.dy.data);
    Operands::Set rows = operands.AddMatrix("x", call.x, call.rows, call.cols);
    rows |= operands.AddMatrix("dy", call.dy, call.rows, call.cols);
    rows |= operands.AddMatrix("dsum", call.dsum, call.rows, call.cols);
    operands.AddVector("weight", call.weight, call.cols);
    if (call.dx.data != nullptr) {
      operands.AddOutput("dx", call.dx.data, FloatInfo("dx", call.dx.type), call.rows, call.cols,
                         call.dx.stride, rows);
    }
  }
  for (const auto& [name, output] : {std::pair{"dweight", call.dweight}, {"dbias", call.dbias}}) {
    size_t stride = 0;
    if (output.data == nullptr) continue;
    operands.AddOutput(name, output.data, FloatInfo(name, output.type), 1, call.cols, stride, 0);
  }
  const size_t needed = BackwardScratchBytes(call);
  if (needed == 0) return call;
  if (call.scratch == nullptr || call.scratch_bytes < needed) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "scratch has %zu bytes: dweight and dbias need the %zu of fusenorm_backward_scratch_bytes",
         call.scratch == nullptr ? 0 : call.scratch_bytes, needed);
  }
  operands.AddOutputArray("scratch", static_cast<float*>(call.scratch), needed / sizeof(float));
  return call;
}

size_t ChunksToFinish(const BackwardCall& call) {
  return call.totals() == 0 ? 0 : DivCeil(call.cols, simd::kChunk);
}

}  // namespace

size_t BackwardScratchBytes(const fusenorm_backward_args& args) {
  const BackwardCall call{args};
  const size_t chunks = CheckedProduct(call.pieces(), ChunksToFinish(call), "rows * cols");
  return CheckedProduct(chunks, call.totals() * simd::kChunk * sizeof(float), "rows * cols");
}

void RunBackward(const fusenorm_backward_args& args, Pool* pool) {
  const BackwardCall call = Resolve(args);
  const simd::BackwardKernels& kernels = simd::ActiveBackwardKernels();
  ForEachRange(pool, call.pieces(), /*nanos=*/call.rows * call.cols / 4,
               [&](Range pieces) { kernels.pieces(call, pieces); });
  ForEachRange(pool, ChunksToFinish(call), /*nanos=*/BackwardScratchBytes(call) / 8,
               [&](Range chunks) { kernels.finish(call, chunks); });
}

void RunBackwardShard(const fusenorm_backward_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const BackwardCall call = Resolve(args);
  const DefaultFloatMode mode;
  simd::ActiveBackwardKernels().pieces(call, ShardOf(call.pieces(), index, count));
}

void FinishBackwardShard(const fusenorm_backward_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  const BackwardCall call = Resolve(args);
  const DefaultFloatMode mode;
  simd::ActiveBackwardKernels().finish(call, ShardOf(ChunksToFinish(call), index, count));
}

}  // namespace fusenorm
