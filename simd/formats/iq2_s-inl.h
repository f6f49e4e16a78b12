// IQ2_S: an f16 of eight units, a byte of index for each 8 values, a sign for each value, two more
// bits for each index, and a nibble of scale for each 16 values.

#ifndef FUSENORM_SIMD_FORMATS_IQ2_S_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ2_S_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ2_S {
  using Codes = GridCodes<kIq2SGrid, 8>;
  static constexpr Coding kCoding = Codes::CodingWith(16);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto tail = block.Load<4>(66);
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto bytes = block.Load<4>(2 + 16 * half);
      Codes codes([&](size_t i, size_t j) FUSENORM_LAMBDA {
        const Words bits = Masked(Down(tail[half], 8 * i + 2 * j), 0x33);
        const Words high = Masked(hn::Or(Up(bits, 8), Up(bits, 20)), 0x03000300);
        return hn::Or(OtherBytes(bytes[i], j), high);
      });
      const auto signs = block.Load<4>(34 + 16 * half);
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        sink.Chunk(
            4 * half + i,
            [&](size_t q)
                FUSENORM_LAMBDA { return codes.Quad(i, q / 2 % 2, q / 4, q % 2, signs[i], q); },
            [&](size_t h) FUSENORM_LAMBDA { return OddScale(tail[2 + half], 8 * i + 4 * h); });
      }
    }
    sink.End(hn::Mul(FirstHalf(block), hn::Set(df, 0.125f)));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ2_S_INL_H_
