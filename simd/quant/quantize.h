// Turns float32 values on the stack into int8 codes. Each input may be read up to the next multiple
// of kChunk values; nothing is written beyond `count`.

#ifndef FUSENORM_SIMD_QUANT_QUANTIZE_H_
#define FUSENORM_SIMD_QUANT_QUANTIZE_H_

#include <cstddef>
#include <cstdint>

#include "simd/norm/rows.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {

// Whole quant blocks of either kind, and few enough to stay in the first-level cache.
inline constexpr size_t kQuantizedAtOnce = 4 * QuantBlockQ8_K::kValues;

// Memory to prefetch, `step` bytes for each chunk that is quantized. It need not exist.
struct Upcoming {
  uintptr_t address;
  size_t step;
};

// The largest of `so_far` and every |value|; NaN if any is.
float LargestMagnitude(const float* values, size_t count, float so_far);

// Codes are value / scale, to nearest even, saturated. A NaN, or a scale of 0, gives code 0.
// `largest` is the values' LargestMagnitude, or more.
void QuantizeI8(const float* values, size_t count, float largest, float scale, int8_t* codes,
                Upcoming upcoming);

// `count` is a whole number of quant blocks, and at most kQuantizedAtOnce.
void QuantizeQ8_0(const float* values, size_t count, QuantBlockQ8_0* quant_blocks,
                  Upcoming upcoming);
void QuantizeQ8_K(const float* values, size_t count, QuantBlockQ8_K* quant_blocks,
                  Upcoming upcoming);

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE

#endif  // FUSENORM_SIMD_QUANT_QUANTIZE_H_
