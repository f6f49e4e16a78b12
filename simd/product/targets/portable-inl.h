// The dot product of codes in 32-bit multiplications, for the baseline and plain NEON.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_PORTABLE_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_PORTABLE_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kCodeTileRows = 2;
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 0;
inline constexpr bool kFoldsScales = false;

struct ByteByByte {
  static constexpr bool kSigned = false;
  static HWY_INLINE Ints Add(Ints sum, Words codes, Words x) {
    FUSENORM_UNROLL
    for (size_t i = 0; i < 4; ++i)
      sum = hn::Add(sum, hn::Mul(Number(codes, 8 * i, 8), SignedByte(x, i)));
    return sum;
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, ByteByByte>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_PORTABLE_INL_H_
