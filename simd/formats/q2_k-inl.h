// Q2_K: a byte for each 16 values, with a nibble of scale and one of minimum; 64 bytes of four
// codes each; and the two f16 units.

#ifndef FUSENORM_SIMD_FORMATS_Q2_K_INL_H_
#define FUSENORM_SIMD_FORMATS_Q2_K_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct Q2_K {
  static constexpr Coding kCoding = {
      .block = 256, .most_code = 3, .scale_group = 16, .most_scale = 15, .minimum_group = 16};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto scales = block.Load<4>(0);
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto codes = block.Load<8>(16 + 32 * half);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        sink.Chunk(
            4 * half + i, [&](size_t q) FUSENORM_LAMBDA { return Field(codes[q], 2 * i, 2); },
            [&](size_t h) FUSENORM_LAMBDA {
              return Number(scales[2 * half + i / 2], i % 2 * 16 + 8 * h, 4);
            });
      }
    }
    const Words units = block.Load<4>(68)[3];
    sink.End(HalfAt(units, 0), HalfAt(units, 1), [&](size_t pair) FUSENORM_LAMBDA {
      return PairOfBytes(Nibbles(scales[pair / 2], 1), pair % 2);
    });
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_Q2_K_INL_H_
