// Q4_K: SixBitScales, and then 32 bytes for each two chunks, which take a nibble each.

#ifndef FUSENORM_SIMD_FORMATS_Q4_K_INL_H_
#define FUSENORM_SIMD_FORMATS_Q4_K_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q4_K {
  static constexpr Coding kCoding = {
      .block = 256, .most_code = 15, .scale_group = 32, .most_scale = 63, .minimum_group = 32};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const SixBitScales scales(block);
    FUSENORM_UNROLL_DECODER
    for (size_t pair = 0; pair < 4; ++pair) {
      const auto nibbles = block.Load<8>(16 + 32 * pair);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 2; ++i) {
        sink.Chunk(
            2 * pair + i, [&](size_t q) FUSENORM_LAMBDA { return Nibbles(nibbles[q], i); },
            [&](size_t) FUSENORM_LAMBDA { return scales.Scale(2 * pair + i); });
      }
    }
    scales.End(sink);
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q4_K_INL_H_
