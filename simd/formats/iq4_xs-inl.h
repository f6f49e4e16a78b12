// IQ4_XS: an f16 unit, the top two bits of each chunk's scale and then its low four, and each
// chunk's nibbles as in IQ4_NL.

#ifndef FUSENORM_SIMD_FORMATS_IQ4_XS_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ4_XS_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ4_XS {
  static constexpr Coding kCoding = {.block = 256,
                                     .most_code = 255,
                                     .offset = 128,
                                     .scale_group = 32,
                                     .least_scale = -32,
                                     .most_scale = 31};
  static constexpr ByteTable kCodes = CodesOf(kIq4NlLevels, kCoding.offset);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto head = block.Load<4>(0);
    const auto scale = [&](size_t chunk) FUSENORM_LAMBDA {
      const Ints top = hn::ShiftLeft<4>(Number(head[0], 16 + 2 * chunk, 2));
      return hn::Sub(hn::Or(Number(head[1], 4 * chunk, 4), top), hn::Set(di, 32));
    };
    FUSENORM_UNROLL_DECODER
    for (size_t pair = 0; pair < 4; ++pair) {
      const auto nibbles = block.Load<8>(8 + 32 * pair);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 2; ++i) {
        sink.Chunk(
            2 * pair + i,
            [&](size_t q)
                FUSENORM_LAMBDA { return LookUpBytes(kCodes, NibbleQuad(nibbles.at + 4 * i, q)); },
            [&](size_t) FUSENORM_LAMBDA { return scale(2 * pair + i); });
      }
    }
    sink.End(HalfAt(head[0], 0));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ4_XS_INL_H_
