// The dot product of codes with AVX-512 VNNI.
//
// It is assembly, because Highway 1.0 lacks it, and later versions have it only in a target that
// asks more of the CPU, which would leave out Cascade Lake.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_AVX512_VNNI_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_AVX512_VNNI_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kCodeTileRows = 6;  // Each sum takes two registers.
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 4;
inline constexpr bool kFoldsScales = true;

struct Vnni {
  static constexpr bool kSigned = false;
  static HWY_INLINE Ints Add(Ints sum, Words codes, Words x) {
    __m512i raw = sum.raw;  // As in KeepInOrder.
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(codes.raw), "v"(x.raw));
    return Ints{raw};
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, Vnni>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_AVX512_VNNI_INL_H_
