// IQ3_XXS: an f16 of two units, a byte of index for each quad, and for each chunk a word of four
// sevens of signs and a nibble of scale.

#ifndef FUSENORM_SIMD_FORMATS_IQ3_XXS_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ3_XXS_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ3_XXS {
  using Codes = GridCodes<kIq3XxsGrid, 4>;
  static constexpr Coding kCoding = Codes::CodingWith(32);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const auto words = block.Load<8>(66);
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto bytes = block.Load<8>(2 + 32 * half);
      Codes codes([&](size_t i, size_t j)
                      FUSENORM_LAMBDA { return OtherBytes(bytes[2 * i + j / 2], j % 2); });
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        const size_t chunk = 4 * half + i;
        const Words signs = SignsOfSevens(words[chunk]);
        sink.Chunk(
            chunk,
            [&](size_t q) FUSENORM_LAMBDA {
              return codes.Quad(i, q / 4 * 2 + q % 2, q / 2 % 2, 0, signs, q);
            },
            [&](size_t) FUSENORM_LAMBDA { return OddScale(words[chunk], 28); });
      }
    }
    sink.End(hn::Mul(FirstHalf(block), hn::Set(df, 0.5f)));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ3_XXS_INL_H_
