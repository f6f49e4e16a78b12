// Q8_0: an f16 unit, and 32 signed bytes.

#ifndef FUSENORM_SIMD_FORMATS_Q8_0_INL_H_
#define FUSENORM_SIMD_FORMATS_Q8_0_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q8_0 {
  static constexpr Coding kCoding = {.block = 32, .most_code = 255, .offset = 128};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const Floats unit = FirstHalf(block);
    const auto bytes = block.Load<8>(2);
    sink.Chunk(0, [&](size_t q)
                      FUSENORM_LAMBDA { return hn::Xor(bytes[q], hn::Set(du, 0x80 * kEachByte)); });
    sink.End(unit);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q8_0_INL_H_
