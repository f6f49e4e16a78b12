// IQ3_S: an f16 unit, a byte of index for each quad and then its ninth bit, a sign for each value,
// and a nibble of scale for each chunk.

#ifndef FUSENORM_SIMD_FORMATS_IQ3_S_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ3_S_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ3_S {
  using Codes = GridCodes<kIq3SGrid, 4>;
  static constexpr Coding kCoding = Codes::CodingWith(32);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto ninth = block.Load<4>(66);
    const auto signs = block.Load<8>(74);
    const Words scales = block.Load<4>(94)[3];
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto bytes = block.Load<8>(2 + 32 * half);
      Codes codes([&](size_t i, size_t j) FUSENORM_LAMBDA {
        const Words bits = Masked(Down(ninth[half], 8 * i + j / 2 * 4 + j % 2), 5);
        const Words high = Masked(hn::Or(Up(bits, 8), Up(bits, 22)), 0x01000100);
        return hn::Or(OtherBytes(bytes[2 * i + j / 2], j % 2), high);
      });
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        const size_t chunk = 4 * half + i;
        sink.Chunk(
            chunk,
            [&](size_t q) FUSENORM_LAMBDA {
              return codes.Quad(i, q / 4 * 2 + q % 2, q / 2 % 2, 0, signs[chunk], q);
            },
            [&](size_t) FUSENORM_LAMBDA { return OddScale(scales, 4 * chunk); });
      }
    }
    sink.End(FirstHalf(block));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ3_S_INL_H_
