// ggml's Q8_K format.

#ifndef FUSENORM_SIMD_QUANT_Q8_K_H_
#define FUSENORM_SIMD_QUANT_Q8_K_H_

#include <cstddef>
#include <cstdint>

#include "simd/base/types.h"

namespace fusenorm::simd {

struct QuantBlockQ8_K {
  static constexpr size_t kValues = InfoOf(FUSENORM_Q8_K).values;
  float scale;
  int8_t codes[kValues];
  int16_t sums[kValues / 16];
};
static_assert(sizeof(QuantBlockQ8_K) == InfoOf(FUSENORM_Q8_K).bytes &&
              alignof(QuantBlockQ8_K) == InfoOf(FUSENORM_Q8_K).alignment);

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_QUANT_Q8_K_H_
