// The dot product of codes in 32-bit multiplications, for the baseline and plain NEON.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_PORTABLE_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_PORTABLE_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

constexpr CodeTile CodeTileOf(const Coding& /*coding*/, size_t span) {
  return {2, kTileVectors, span == kChunk};
}
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 0;
inline constexpr bool kFoldsScales = false;

struct ByteByByte : UnsignedCodes {
  template <class Cell>
  static HWY_INLINE Ints Add(Ints sum, Words codes, const Cell* x, size_t quad) {
    FUSENORM_UNROLL
    for (size_t i = 0; i < 4; ++i)
      sum = hn::Add(sum, hn::Mul(Number(codes, 8 * i, 8), SignedByte(x[quad].Spread(), i)));
    return sum;
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, ByteByByte>;
template <Coding kCoding>
using TileDot = Dot<kCoding>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_PORTABLE_INL_H_
