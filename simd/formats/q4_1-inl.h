// Q4_1: an f16 unit, an f16 to add, and 32 nibbles.

#ifndef FUSENORM_SIMD_FORMATS_Q4_1_INL_H_
#define FUSENORM_SIMD_FORMATS_Q4_1_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q4_1 {
  static constexpr Coding kCoding = {.block = 32, .most_code = 15, .minimum_group = 32};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto nibbles = block.Load<4>(4);
    sink.Chunk(0, [&](size_t q) FUSENORM_LAMBDA { return NibbleQuad(nibbles.at, q); });
    EndWithAddend(block.Load<4>(0)[0], sink);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q4_1_INL_H_
