// Sends each call down the direct path if it can take it, and the general one if not.

#include "simd/norm/rows.h"

#include <algorithm>

#include "simd/norm/paths-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {
namespace {

bool IsPlain(const NormCall& call) {
  const fusenorm_type type = call.x.type;
  const bool add = call.residual.data != nullptr;
  return call.y.type == type && (!add || call.residual.type == type) &&
         (call.sum.data == nullptr || (add && call.sum.type == type)) &&
         (call.x_norm == 0 || (add && call.kind != FUSENORM_LAYER_NORM &&
                               call.x_weight.data != nullptr && call.x_weight.type == type)) &&
         (add || !ShiftsOrScalesX(call)) &&
         (call.x_bias.data == nullptr || call.x_bias.type == type) && call.gate.data == nullptr &&
         (type == FUSENORM_F32 || !add || !call.unrounded_sum) && call.moments == nullptr &&
         call.moments_out == nullptr && call.gain.data == nullptr && call.part == nullptr;
}

void RowsOfSample(const NormCall& call, size_t begin, size_t end) {
  const auto direct = [&](auto type) { return DirectRows(type, call, begin, end); };
  if (!IsPlain(call) || !VisitFloat(call.x.type, direct)) GeneralRows(call, begin, end);
}

// The paths take scale and shift as one row each, like weight and bias.
[[gnu::noinline]] void ModulatedRows(const NormCall& call, size_t begin, size_t end) {
  NormCall part = call;
  while (begin < end) {
    const size_t sample = begin / call.sample_rows;
    const size_t next = std::min(end, (sample + 1) * call.sample_rows);
    if (call.scale.data != nullptr) part.scale.data = RowOf<char>(call.scale, sample);
    if (call.shift.data != nullptr) part.shift.data = RowOf<char>(call.shift, sample);
    RowsOfSample(part, begin, next);
    begin = next;
  }
}

void Rows(const NormCall& call, size_t begin, size_t end) {
  call.modulated() ? ModulatedRows(call, begin, end) : RowsOfSample(call, begin, end);
}

}  // namespace

fusenorm_status FinishLoneRow(const LoneRow& row, const void* s, void* y) {
  NormCall call{fusenorm_args_init(row.kind, 1, row.width, static_cast<float>(row.eps))};
  const size_t stride = row.width * ElementBytes(row.type);
  call.x = {s, row.type, stride};
  call.y = {y, row.type, stride};
  call.weight = {row.weight, row.type, 0};
  call.bias = {row.bias, row.type, 0};
  call.x_scale = 1;
  call.groups = 1;
  call.width = call.weight_cols = row.width;
  call.caches = &CpuCaches();
  RowsOfSample(call, 0, 1);
  return FUSENORM_OK;
}

const NormKernels kNormKernels = {.rows = Rows, .lone = {&kLoneF32, &kLoneF16, &kLoneBf16}};
static_assert(FUSENORM_F32 == 0 && FUSENORM_F16 == 1 && FUSENORM_BF16 == 2);

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE
