// The recurrent layers' kernels. Their arguments are checked, with every default resolved.

#ifndef FUSENORM_SIMD_RECURRENT_RECURRENT_H_
#define FUSENORM_SIMD_RECURRENT_RECURRENT_H_

#include "fusenorm/recurrent.h"
#include "simd/base/rounding.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct RecurrentKernels {
  // Some chunks of channels.
  void (*convolve)(const fusenorm_convolution_args& call, Range chunks);
  // Some chunks of values, which are numbered through each head in turn.
  void (*delta_net)(const fusenorm_delta_net_args& call, Range chunks);
};
FUSENORM_DECLARE_KERNELS(RecurrentKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_RECURRENT_RECURRENT_H_
