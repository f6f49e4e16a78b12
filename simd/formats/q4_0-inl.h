// Q4_0: an f16 unit, and 32 nibbles.

#ifndef FUSENORM_SIMD_FORMATS_Q4_0_INL_H_
#define FUSENORM_SIMD_FORMATS_Q4_0_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q4_0 {
  static constexpr Coding kCoding = {.block = 32, .most_code = 15, .offset = 8};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const Floats unit = FirstHalf(block);
    const auto nibbles = block.Load<4>(2);
    sink.Chunk(0, [&](size_t q) FUSENORM_LAMBDA { return NibbleQuad(nibbles.at, q); });
    sink.End(unit);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q4_0_INL_H_
