// The functions that a product can apply to its result.

#ifndef FUSENORM_SIMD_BASE_ACTIVATION_H_
#define FUSENORM_SIMD_BASE_ACTIVATION_H_

#include "fusenorm/model.h"

namespace fusenorm::simd {

enum class Activation {
  kGelu = FUSENORM_GELU,
  kGeluTanh = FUSENORM_GELU_TANH,
  kQuickGelu = FUSENORM_QUICK_GELU,
  kSilu = FUSENORM_SILU,
  kRelu = FUSENORM_RELU,
  kSoftCap,  // cap * tanh(x / cap)
  kNone,
};

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_BASE_ACTIVATION_H_
