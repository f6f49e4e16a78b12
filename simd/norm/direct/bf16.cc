// The direct path for bf16 rows.

#include "simd/norm/direct/lone_row-inl.h"
#include "simd/norm/direct/plan-inl.h"

FUSENORM_BEGIN_TARGET

bool DirectRows(Bf16 /*type*/, const NormCall& call, size_t begin, size_t end) {
  return PlanAndRun<Bf16>(call, begin, end);
}

const LoneKernels kLoneBf16 = kLoneKernelsOf<Bf16>;

FUSENORM_END_TARGET
