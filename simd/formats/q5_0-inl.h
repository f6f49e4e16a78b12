// Q5_0: an f16 unit, 32 fifth bits, and 32 nibbles.

#ifndef FUSENORM_SIMD_FORMATS_Q5_0_INL_H_
#define FUSENORM_SIMD_FORMATS_Q5_0_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q5_0 {
  static constexpr Coding kCoding = {.block = 32, .most_code = 31, .offset = 16};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto head = block.Load<4>(0), nibbles = block.Load<4>(6);
    const Words fifth = Between(head[0], head[1]);
    sink.Chunk(0, [&](size_t q) FUSENORM_LAMBDA {
      return AddWhereSet(NibbleQuad(nibbles.at, q), fifth, q, 16);
    });
    sink.End(HalfAt(head[0], 0));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q5_0_INL_H_
