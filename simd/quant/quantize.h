// Turns float32 values on the stack into quantized ones. Each input may be read up to the next
// multiple of kChunk values; nothing is written beyond `count`. A Lookahead moves on with each
// chunk.

#ifndef FUSENORM_SIMD_QUANT_QUANTIZE_H_
#define FUSENORM_SIMD_QUANT_QUANTIZE_H_

#include <cstddef>
#include <cstdint>

#include "simd/base/types.h"
#include "simd/vec/memory-inl.h"

FUSENORM_BEGIN_TARGET

// Whole quant blocks of any format, and few enough to stay in the first-level cache.
inline constexpr size_t kQuantizedAtOnce = 1024;

// The largest of `so_far` and every |value|; NaN if any is.
float LargestMagnitude(const float* values, size_t count, float so_far);

// Codes are value / scale, to nearest even, saturated. A NaN, or a scale of 0, gives code 0.
// `largest` is the values' LargestMagnitude, or more.
void QuantizeI8(const float* values, size_t count, float largest, float scale, int8_t* codes,
                Lookahead ahead);

// `count` is a whole number of quant blocks, and at most kQuantizedAtOnce.
using QuantizeFunction = void(const float* values, size_t count, void* to, Lookahead ahead);
QuantizeFunction QuantizeQ8_0, QuantizeQ8_K;

// Null for a type that has no quant blocks, or only weights have.
inline QuantizeFunction* QuantizerOf(fusenorm_type type) {
  return type == FUSENORM_Q8_0 ? QuantizeQ8_0 : type == FUSENORM_Q8_K ? QuantizeQ8_K : nullptr;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_QUANT_QUANTIZE_H_
