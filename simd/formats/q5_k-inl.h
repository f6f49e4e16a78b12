// Q5_K: as Q4_K, with 32 bytes of fifth bits before the nibbles.

#ifndef FUSENORM_SIMD_FORMATS_Q5_K_INL_H_
#define FUSENORM_SIMD_FORMATS_Q5_K_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q5_K {
  static constexpr Coding kCoding = {
      .block = 256, .most_code = 31, .scale_group = 32, .most_scale = 63, .minimum_group = 32};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const SixBitScales scales(block);
    const auto fifth = block.Load<8>(16);
    FUSENORM_UNROLL_DECODER
    for (size_t pair = 0; pair < 4; ++pair) {
      const auto nibbles = block.Load<8>(48 + 32 * pair);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 2; ++i) {
        const size_t chunk = 2 * pair + i;
        sink.Chunk(
            chunk,
            [&](size_t q) FUSENORM_LAMBDA {
              return hn::Or(Nibbles(nibbles[q], i), Field(fifth[q], chunk, 1, 4));
            },
            [&](size_t) FUSENORM_LAMBDA { return scales.Scale(chunk); });
      }
    }
    scales.End(sink);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q5_K_INL_H_
