// The dot product of codes with AVX-512 VNNI.
//
// It is assembly, because Highway 1.0 lacks it, and later versions have it only in a target that
// asks more of the CPU, which would leave out Cascade Lake.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_AVX512_VNNI_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_AVX512_VNNI_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

// Each sum takes two registers.
constexpr CodeTile CodeTileOf(const Coding& /*coding*/, size_t span) {
  return {6, kTileVectors, span == kChunk};
}
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 4;
inline constexpr bool kFoldsScales = true;

struct Vnni : UnsignedCodes {
  template <class Cell>
  static HWY_INLINE Ints Add(Ints sum, Words codes, const Cell* x, size_t quad) {
    __m512i raw = sum.raw;  // As in KeepInOrder.
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(codes.raw), "v"(x[quad].Spread().raw));
    return Ints{raw};
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, Vnni>;
template <Coding kCoding>
using TileDot = Dot<kCoding>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_AVX512_VNNI_INL_H_
