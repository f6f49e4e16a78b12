// The dot product of codes with NEON's dotprod.
//
// It is assembly, because Highway 1.0 lacks it, and later versions have it only in a target that
// asks more of the CPU, which would leave out Graviton 2.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_NEON_DOTPROD_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_NEON_DOTPROD_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kCodeTileRows = 3;  // Each sum takes two registers.
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 4;
inline constexpr bool kFoldsScales = true;

struct Sdot {
  static constexpr bool kSigned = true;
  static HWY_INLINE Ints Add(Ints sum, Words codes, Words x) {
    int32x4_t raw = sum.raw;  // As in KeepInOrder.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(codes.raw), "w"(x.raw));
    return Ints(raw);
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, Sdot>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_NEON_DOTPROD_INL_H_
