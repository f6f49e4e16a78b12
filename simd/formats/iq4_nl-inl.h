// IQ4_NL: an f16 unit, and 32 nibbles that each pick a level.

#ifndef FUSENORM_SIMD_FORMATS_IQ4_NL_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ4_NL_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ4_NL {
  static constexpr Coding kCoding = {.block = 32, .most_code = 255, .offset = 128};
  static constexpr ByteTable kCodes = CodesOf(kIq4NlLevels, kCoding.offset);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const Floats unit = FirstHalf(block);
    const auto nibbles = block.Load<4>(2);
    sink.Chunk(0, [&](size_t q)
                      FUSENORM_LAMBDA { return LookUpBytes(kCodes, NibbleQuad(nibbles.at, q)); });
    sink.End(unit);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ4_NL_INL_H_
