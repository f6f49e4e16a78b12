// Q6_K: 128 bytes of nibbles, 64 bytes of four high pairs each, a signed byte of scale for each 16
// values, and an f16 unit.

#ifndef FUSENORM_SIMD_FORMATS_Q6_K_INL_H_
#define FUSENORM_SIMD_FORMATS_Q6_K_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q6_K {
  static constexpr Coding kCoding = {.block = 256,
                                     .most_code = 63,
                                     .offset = 32,
                                     .scale_group = 16,
                                     .least_scale = -128,
                                     .most_scale = 127};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto tail = block.Load<8>(178);
    const auto scale = [&](size_t group) FUSENORM_LAMBDA {
      return SignedByte(tail[(14 + group) / 4], (14 + group) % 4);
    };
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto high = block.Load<8>(128 + 32 * half);
      FUSENORM_UNROLL_DECODER
      for (size_t side = 0; side < 2; ++side) {
        const auto low = block.Load<8>(64 * half + 32 * side);
        FUSENORM_UNROLL_DECODER
        for (size_t upper = 0; upper < 2; ++upper) {
          const size_t i = 2 * upper + side, chunk = 4 * half + i;
          sink.Chunk(
              chunk,
              [&](size_t q) FUSENORM_LAMBDA {
                return hn::Or(Nibbles(low[q], upper), Field(high[q], 2 * i, 2, 4));
              },
              [&](size_t h) FUSENORM_LAMBDA { return scale(2 * chunk + h); });
        }
      }
    }
    sink.End(HalfAt(tail[7], 1));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q6_K_INL_H_
