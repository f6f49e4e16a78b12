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
    const auto indices = block.Load<8>(2), signs = block.Load<8>(34);
    const auto tail = block.Load<4>(66);
    FUSENORM_UNROLL_DECODER
    for (size_t chunk = 0; chunk < 8; ++chunk) {
      const auto entries = WordsFrom<2>([&](size_t j) FUSENORM_LAMBDA {
        const Words bits = Masked(Down(tail[chunk / 4], chunk % 4 * 8 + 2 * j), 0x33);
        const Words high = Masked(hn::Or(Up(bits, 8), Up(bits, 20)), 0x03000300);
        return Codes::Entries(hn::Or(OtherBytes(indices[chunk], j), high));
      });
      sink.Chunk(
          chunk,
          [&](size_t q) FUSENORM_LAMBDA {
            return Codes::Quad(entries[q / 2 % 2], q / 4, q % 2, signs[chunk], q);
          },
          [&](size_t h)
              FUSENORM_LAMBDA { return OddScale(tail[2 + chunk / 4], chunk % 4 * 8 + 4 * h); });
    }
    sink.End(hn::Mul(HalfAt(block.Load<4>(0)[0], 0), hn::Set(df, 0.125f)));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ2_S_INL_H_
