// Sends each call down the direct path if it can take it, and the general one if not.

#include "simd/norm/rows.h"

#include "simd/norm/paths-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {
namespace {

bool IsPlain(const NormCall& call) {
  const fusenorm_type type = call.x.type;
  const bool add = call.residual.data != nullptr;
  return call.y.type == type && (!add || call.residual.type == type) &&
         (call.sum.data == nullptr || (add && call.sum.type == type)) &&
         (call.kind == FUSENORM_LAYER_NORM || call.bias.data == nullptr) &&
         (add || !ShiftsOrScalesX(call)) &&
         (call.x_bias.data == nullptr || call.x_bias.type == type) && call.gate.data == nullptr &&
         (type == FUSENORM_F32 || !add || !call.unrounded_sum) && call.moments == nullptr &&
         call.moments_out == nullptr && call.gain.data == nullptr && call.part == nullptr;
}

void Rows(const NormCall& call, size_t begin, size_t end) {
  const auto direct = [&](auto type) { return DirectRows(type, call, begin, end); };
  if (!IsPlain(call) || !VisitFloat(call.x.type, direct)) GeneralRows(call, begin, end);
}

}  // namespace

const NormKernels kNormKernels = {.rows = Rows};

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE
