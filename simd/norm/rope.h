// The RMSNorm of each head and its rotation, as the layer above sees them.

#ifndef FUSENORM_SIMD_NORM_ROPE_H_
#define FUSENORM_SIMD_NORM_ROPE_H_

#include "fusenorm/rope.h"
#include "simd/base/rounding.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct RopeKernels {
  // Some of all the tokens' heads, for checked arguments whose pairs and strides are not 0.
  void (*heads)(const fusenorm_rope_args& call, Range heads);
};
FUSENORM_DECLARE_KERNELS(RopeKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_NORM_ROPE_H_
