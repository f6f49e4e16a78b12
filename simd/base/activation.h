// The functions that a product can apply to its result.

#ifndef FUSENORM_SIMD_BASE_ACTIVATION_H_
#define FUSENORM_SIMD_BASE_ACTIVATION_H_

#include "fusenorm/product.h"

namespace fusenorm::simd {

enum class Activation {
  kNone = FUSENORM_APPLY_NOTHING,
  kGelu = FUSENORM_APPLY_GELU,
  kGeluTanh = FUSENORM_APPLY_GELU_TANH,
  kQuickGelu = FUSENORM_APPLY_QUICK_GELU,
  kSilu = FUSENORM_APPLY_SILU,
  kRelu = FUSENORM_APPLY_RELU,
  kSoftCap = FUSENORM_APPLY_SOFT_CAP,
  kClampedSwiglu = FUSENORM_APPLY_CLAMPED_SWIGLU,
};

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_BASE_ACTIVATION_H_
