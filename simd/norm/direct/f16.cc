// The direct path for f16 rows.

#include "simd/norm/direct/lone_row-inl.h"
#include "simd/norm/direct/plan-inl.h"

FUSENORM_BEGIN_TARGET

bool DirectRows(F16 /*type*/, const NormCall& call, size_t begin, size_t end) {
  return PlanAndRun<F16>(call, begin, end);
}

const LoneKernels kLoneF16 = kLoneKernelsOf<F16>;

FUSENORM_END_TARGET
