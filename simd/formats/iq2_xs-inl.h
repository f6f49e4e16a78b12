// IQ2_XS: an f16 of eight units, 9 bits of index and 7 signs for each 8 values, and a nibble of
// scale for each 16.

#ifndef FUSENORM_SIMD_FORMATS_IQ2_XS_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ2_XS_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ2_XS {
  using Codes = GridCodes<kIq2XsGrid, 8>;
  static constexpr Coding kCoding = Codes::CodingWith(16);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto tail = block.Load<4>(58);
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto words = block.Load<8>(2 + 32 * half);
      Codes codes([&](size_t i, size_t j)
                      FUSENORM_LAMBDA { return Masked(words[2 * i + j], 0x01FF01FF); });
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        const auto signs = WordsFrom<2>([&](size_t j) FUSENORM_LAMBDA {
          return WithParity(Masked(Down(words[2 * i + j], 9), 0x007F007F));
        });
        sink.Chunk(
            4 * half + i,
            [&](size_t q) FUSENORM_LAMBDA {
              const size_t upper = q / 2 % 2;
              return codes.Quad(i, q / 4, upper, q % 2, signs[q / 4], 4 * upper + q % 2);
            },
            [&](size_t h) FUSENORM_LAMBDA { return OddScale(tail[2 + half], 8 * i + 4 * h); });
      }
    }
    sink.End(hn::Mul(FirstHalf(block), hn::Set(df, 0.125f)));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ2_XS_INL_H_
