// The dot product of codes with NEON's dotprod.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_NEON_DOTPROD_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_NEON_DOTPROD_INL_H_

#include "simd/product/targets/sdot-inl.h"

FUSENORM_BEGIN_TARGET

// Half of the registers have sums.
constexpr CodeTile CodeTileOf(const Coding& coding, size_t span) {
  return {4, span == kChunk ? 1u : coding.scale_group != 0 ? 2u : 4u, span == kChunk};
}

template <Coding kCoding>
using TileDot = Dot<kCoding>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_NEON_DOTPROD_INL_H_
