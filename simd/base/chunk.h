// The unit in which kernels take values, whatever the vector width.

#ifndef FUSENORM_SIMD_BASE_CHUNK_H_
#define FUSENORM_SIMD_BASE_CHUNK_H_

#include <cstddef>

namespace fusenorm::simd {

// Sums are taken in this many logical lanes, so that every target gives the same bits.
inline constexpr size_t kChunk = 32;

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_BASE_CHUNK_H_
