// The dot product of codes with AVX-VNNI, which Intel's desktops have without AVX-512. It is
// assembly, because Highway lacks it.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_AVX_VNNI_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_AVX_VNNI_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

// A dot product takes five cycles, and two start in each, so a tile needs many sums. Those of
// codes with scales take two registers each.
constexpr CodeTile CodeTileOf(const Coding& coding, size_t /*span*/) {
  return {coding.scale_group != 0 ? 3u : 6u, kTileVectors, false};
}
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 4;
inline constexpr bool kFoldsScales = true;

struct AvxVnni : UnsignedCodes {
  template <class Cell>
  static HWY_INLINE Ints Add(Ints sum, Words codes, const Cell* x, size_t quad) {
    __m256i raw = sum.raw;  // As in KeepInOrder.
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(codes.raw), "x"(x[quad].Spread().raw));
    return Ints{raw};
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, AvxVnni>;
template <Coding kCoding>
using TileDot = Dot<kCoding>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_AVX_VNNI_INL_H_
