// The LayerNorm and RMSNorm kernels, as the layer above sees them. They take checked arguments,
// run on the calling thread in the default floating-point mode, and allocate nothing.

#ifndef FUSENORM_SIMD_NORM_ROWS_H_
#define FUSENORM_SIMD_NORM_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "fusenorm/fusenorm.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

// Arguments of the current size, with every default resolved: strides, groups and weight_cols are
// not 0.
struct NormCall : fusenorm_args {
  // With a constant size, GCC copies by `rep movs`, which takes a tenth of a one-row call.
  explicit NormCall(const fusenorm_args& args) {
    std::memcpy(static_cast<fusenorm_args*>(this), &args, args.size);
  }

  size_t width = 0;       // cols / groups: the values that share statistics.
  bool stream = false;    // The call outgrows the cache, so its stores should bypass it.
  fusenorm_input gain{};  // WeightNorm: [rows]; z is multiplied by gain / sqrt(width).
  fusenorm_moments* moments_out = nullptr;  // If set, the one output.
};

struct NormKernels {
  void (*rows)(const NormCall& call, size_t begin, size_t end);
};

FUSENORM_DECLARE_KERNELS(NormKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_NORM_ROWS_H_
