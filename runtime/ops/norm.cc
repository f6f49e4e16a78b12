#include "runtime/ops/norm.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "runtime/ops/lone_row.h"
#include "runtime/ops/norm_checks.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/row_parts.h"
#include "runtime/parallel/shard.h"
#include "simd/stats/welford.h"

namespace fusenorm {
namespace {

using simd::NormCall;

// A lower estimate, from cache-resident calls on one AVX2 core.
size_t EstimatedNanos(const NormCall& call) {
  const size_t passes = 2 + (call.kind == FUSENORM_LAYER_NORM ? 1 : 0) +
                        (call.residual.data != nullptr ? 2 : 0) + (call.x_norm != 0 ? 1 : 0) +
                        (call.gate.data != nullptr ? 8 : 0) + (IsFloat(call.y.type) ? 0 : 2);
  return call.rows * call.cols / 20 * passes;
}

// Collects the first row whose NaN the output cannot show.
class NanRows {
 public:
  explicit NanRows(NormCall& call) {
    if (call.y.type == FUSENORM_I8 && call.y_scales == nullptr) call.nan_row = &first_;
  }

  void FailIfAny() const {
    const size_t row = first_.load(std::memory_order_relaxed);
    if (row == simd::kNoRow) return;
    Fail(
        FUSENORM_NAN_ROW,
        "row %zu of y holds a NaN, which int8 with y_fixed_scale cannot show: its NaNs are code 0, "
        "and the other rows are written",
        row);
  }

 private:
  std::atomic<size_t> first_{simd::kNoRow};
};

// `mode` is held on entry. A host's parallel-for gets the caller's own.
void RunInMode(NormCall& call, Pool* pool, std::optional<DefaultFloatMode>& mode) {
  const auto kernel = simd::ActiveNormKernels().rows;
  NanRows nan_rows(call);
  const size_t nanos = EstimatedNanos(call);
  if (ThreadsFor(pool, nanos) == 1) {
    kernel(call, 0, call.rows);
  } else {
    mode.reset();
    if (!RunInRowParts(call, pool, nanos)) {
      ForEachRange(pool, call.rows, nanos,
                   [kernel, &call](Range rows) { kernel(call, rows.begin, rows.end); });
    }
  }
  nan_rows.FailIfAny();
}

// The checks need the default mode too: a NaN must not trap, nor a subnormal read as 0. Returns
// false for an empty call.
bool ResolveAndRun(NormCall& call, Pool* pool) {
  std::optional<DefaultFloatMode> mode(std::in_place);
  if (!ResolveNormCall(call)) return false;
  RunInMode(call, pool, mode);
  return true;
}

[[gnu::noinline]] void RunInFull(const fusenorm_args& args, Pool* pool) {
  NormCall call{args};
  ResolveAndRun(call, pool);
}

}  // namespace

void RunResolvedNorm(NormCall& call, Pool* pool) {
  std::optional<DefaultFloatMode> mode(std::in_place);
  RunInMode(call, pool, mode);
}

void RunResolvedNormShard(NormCall& call, size_t index, size_t count) {
  const DefaultFloatMode mode;
  const Range rows = ShardOf(call.rows, index, count);
  NanRows nan_rows(call);
  if (rows.begin != rows.end) simd::ActiveNormKernels().rows(call, rows.begin, rows.end);
  nan_rows.FailIfAny();
}

void RunNorm(const fusenorm_args& args, Pool* pool) {
  const LoneCall lone = PlanLoneRow(args);
  if (!lone.Takes(RowPointers::Of(args))) return RunInFull(args, pool);
  lone.Run(RowPointers::Of(args));
}

void RunNormShard(const fusenorm_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  if (args.rows == 1 && ShardOf(1, index, count).size() == 1) return RunNorm(args, nullptr);
  NormCall call{args};
  const DefaultFloatMode mode;
  if (ResolveNormCall(call)) RunResolvedNormShard(call, index, count);
}

void ComputeNormMoments(const fusenorm_args& args, fusenorm_moments* moments, Pool* pool) {
  if (moments == nullptr && args.rows != 0) Fail(FUSENORM_INVALID_ARGUMENT, "moments is null");
  NormCall call{args};
  call.moments_out = moments;
  if (ResolveAndRun(call, pool) || call.rows == 0) return;
  const size_t count = CheckedProduct(call.rows, call.groups, "rows * groups");
  Operands().AddOutputArray("moments", moments, count);
  std::fill_n(moments, count, fusenorm_moments{});
}

void MergeNormMoments(fusenorm_moments* into, const fusenorm_moments* from, size_t count) {
  if (count == 0) return;
  if (into == nullptr || from == nullptr) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s is null", into == nullptr ? "into" : "from");
  }
  Operands operands;
  operands.AddInputArray("from", from, count);
  operands.AddOutputArray("into", into, count);
  const DefaultFloatMode mode;
  for (size_t i = 0; i < count; ++i) {
    // Taking the two in a fixed order gives every rank of an all-reduce the same bits.
    const auto [small, large] = std::minmax(into[i], from[i], [](const auto& a, const auto& b) {
      return a.count != b.count ? a.count < b.count : a.mean < b.mean;
    });
    const simd::Moments merged = simd::Merge(simd::Import(large), simd::Import(small));
    into[i] = small.count == 0
                  ? large
                  : fusenorm_moments{small.count + large.count, merged.mean(), merged.m2};
  }
}

void RunWeightNorm(size_t rows, size_t cols, fusenorm_input v, fusenorm_input g, fusenorm_output w,
                   Pool* pool) {
  if (rows == 0 || cols == 0) return;
  RequireData("v", v.data);
  RequireData("g", g.data);
  RequireData("w", w.data);
  Operands operands;
  const Operands::Set direction = operands.AddMatrix("v", v, rows, cols);
  operands.AddVector("g", g, rows);
  operands.AddOutput("w", w.data, FloatInfo("w", w.type), rows, cols, w.stride, direction);

  NormCall call{fusenorm_args_init(FUSENORM_RMS_NORM, rows, cols, 0)};
  call.x = v;
  call.y = w;
  call.gain = g;
  ResolveAndRun(call, pool);
}

}  // namespace fusenorm
