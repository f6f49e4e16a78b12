// Q3_K: 32 bytes of third bits, 64 bytes of four low pairs each, a scale of 6 bits for each 16
// values, and an f16 unit.

#ifndef FUSENORM_SIMD_FORMATS_Q3_K_INL_H_
#define FUSENORM_SIMD_FORMATS_Q3_K_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q3_K {
  static constexpr Coding kCoding = {.block = 256,
                                     .most_code = 7,
                                     .offset = 4,
                                     .scale_group = 16,
                                     .least_scale = -32,
                                     .most_scale = 31};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto tail = block.Load<4>(94);
    const auto packed = [&](size_t i) FUSENORM_LAMBDA { return Between(tail[i], tail[i + 1]); };
    const auto scale = [&](size_t group) FUSENORM_LAMBDA {
      const size_t word = group / 4;
      const Words four =
          hn::Or(Nibbles(packed(word % 2), word / 2), Field(packed(2), 2 * word, 2, 4));
      return hn::Sub(Number(four, group % 4 * 8, 8), hn::Set(di, 32));
    };
    const auto third = block.Load<8>(0);
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto low = block.Load<8>(32 + 32 * half);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        const size_t chunk = 4 * half + i;
        sink.Chunk(
            chunk,
            [&](size_t q) FUSENORM_LAMBDA {
              return hn::Or(Field(low[q], 2 * i, 2), Field(third[q], chunk, 1, 2));
            },
            [&](size_t h) FUSENORM_LAMBDA { return scale(2 * chunk + h); });
      }
    }
    sink.End(HalfAt(tail[3], 1));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q3_K_INL_H_
