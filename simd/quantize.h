// Turns float32 values on the stack into int8 codes. Each input may be read up to the next multiple
// of kChunk values; nothing is written beyond `count`.

#ifndef FUSENORM_SIMD_QUANTIZE_H_
#define FUSENORM_SIMD_QUANTIZE_H_

#include <cstddef>
#include <cstdint>

#include "norm_kernels.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {

// The largest of `so_far` and every |value|; NaN if any is.
float LargestMagnitude(const float* values, size_t count, float so_far);

// Codes are value / scale, to nearest even, saturated. A NaN, or a scale of 0, gives code 0.
void QuantizeI8(const float* values, size_t count, float scale, int8_t* codes);

// `count` is a whole number of blocks.
void QuantizeQ8_0(const float* values, size_t count, BlockQ8_0* blocks);
void QuantizeQ8_K(const float* values, size_t count, BlockQ8_K* blocks);

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE

#endif  // FUSENORM_SIMD_QUANTIZE_H_
