// TQ2_0: 64 bytes of four codes each, and an f16 unit.

#ifndef FUSENORM_SIMD_FORMATS_TQ2_0_INL_H_
#define FUSENORM_SIMD_FORMATS_TQ2_0_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct TQ2_0 {
  static constexpr Coding kCoding = {.block = 256, .most_code = 3, .offset = 1};

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto codes = block.Load<8>(32 * half);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        sink.Chunk(4 * half + i,
                   [&](size_t q) FUSENORM_LAMBDA { return Field(codes[q], 2 * i, 2); });
      }
    }
    sink.End(HalfAt(block.Load<4>(50)[3], 1));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_TQ2_0_INL_H_
