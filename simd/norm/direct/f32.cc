// The direct path for f32 rows.

#include "simd/norm/direct/lone_row-inl.h"
#include "simd/norm/direct/plan-inl.h"

FUSENORM_BEGIN_TARGET

bool DirectRows(float /*type*/, const NormCall& call, size_t begin, size_t end) {
  return PlanAndRun<float>(call, begin, end);
}

const LoneKernels kLoneF32 = kLoneKernelsOf<float>;

FUSENORM_END_TARGET
