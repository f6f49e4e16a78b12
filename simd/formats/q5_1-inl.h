// Q5_1: an f16 unit, an f16 to add, 32 fifth bits, and 32 nibbles.

#ifndef FUSENORM_SIMD_FORMATS_Q5_1_INL_H_
#define FUSENORM_SIMD_FORMATS_Q5_1_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q5_1 {
  static constexpr Coding kCoding = {.block = 32, .most_code = 31, .minimum_group = 32};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto head = block.Load<4>(0), nibbles = block.Load<4>(8);
    sink.Chunk(0, [&](size_t q) FUSENORM_LAMBDA {
      return AddWhereSet(NibbleQuad(nibbles.at, q), head[1], q, 16);
    });
    EndWithAddend(head[0], sink);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q5_1_INL_H_
