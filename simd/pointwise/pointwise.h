// The executor's kernels over one row: the residual add and the rotary embedding.

#ifndef FUSENORM_SIMD_POINTWISE_POINTWISE_H_
#define FUSENORM_SIMD_POINTWISE_POINTWISE_H_

#include <cstddef>

#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct PointwiseKernels {
  void (*add)(const float* a, const float* b, size_t count, float* y);
  // Rotates element j of each head with element j + half. `angles` is `half` cosines, then sines.
  void (*rotate)(const float* x, const float* angles, size_t heads, size_t half, float* y);
};
FUSENORM_DECLARE_KERNELS(PointwiseKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_POINTWISE_POINTWISE_H_
