// Stand-alone quantizers of float32 rows, for the unfused passes. `cols` is a multiple of 256.

#ifndef FUSENORM_BENCH_NORMS_PROGRAMS_QUANTIZERS_H_
#define FUSENORM_BENCH_NORMS_PROGRAMS_QUANTIZERS_H_

#include <cstddef>
#include <cstdint>

#include "simd/quant/q8_0.h"
#include "simd/quant/q8_k.h"

namespace fusenorm::bench {

void QuantizeFixed(const float* row, size_t cols, float scale, int8_t* codes);
float QuantizePerToken(const float* row, size_t cols, int8_t* codes);  // Returns the scale.
void QuantizeQ8(const float* row, size_t cols, simd::QuantBlockQ8_0* blocks);
void QuantizeQ8K(const float* row, size_t cols, simd::QuantBlockQ8_K* blocks);

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_PROGRAMS_QUANTIZERS_H_
