// ggml's Q8_0 format.

#ifndef FUSENORM_SIMD_QUANT_Q8_0_H_
#define FUSENORM_SIMD_QUANT_Q8_0_H_

#include <cstddef>
#include <cstdint>

#include "simd/base/types.h"

namespace fusenorm::simd {

struct QuantBlockQ8_0 {
  static constexpr size_t kValues = InfoOf(FUSENORM_Q8_0).values;
  uint16_t scale;  // f16
  int8_t codes[kValues];
};
static_assert(sizeof(QuantBlockQ8_0) == InfoOf(FUSENORM_Q8_0).bytes &&
              alignof(QuantBlockQ8_0) == InfoOf(FUSENORM_Q8_0).alignment);

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_QUANT_Q8_0_H_
