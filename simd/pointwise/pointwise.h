// The executor's residual add, where no norm takes it in.

#ifndef FUSENORM_SIMD_POINTWISE_POINTWISE_H_
#define FUSENORM_SIMD_POINTWISE_POINTWISE_H_

#include <cstddef>

#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct PointwiseKernels {
  void (*add)(const float* a, const float* b, size_t count, float* y);
};
FUSENORM_DECLARE_KERNELS(PointwiseKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_POINTWISE_POINTWISE_H_
