// IQ2_XXS: an f16 of eight units, and for each chunk four bytes of index and a word of four sevens
// of signs and a nibble of scale.

#ifndef FUSENORM_SIMD_FORMATS_IQ2_XXS_INL_H_
#define FUSENORM_SIMD_FORMATS_IQ2_XXS_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct IQ2_XXS {
  using Codes = GridCodes<kIq2XxsGrid, 8>;
  static constexpr Coding kCoding = Codes::CodingWith(32);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    FUSENORM_UNROLL_DECODER
    for (size_t half = 0; half < 2; ++half) {
      const auto words = block.Load<8>(2 + 32 * half);
      Codes codes([&](size_t i, size_t j) FUSENORM_LAMBDA { return OtherBytes(words[2 * i], j); });
      FUSENORM_UNROLL_DECODER
      for (size_t i = 0; i < 4; ++i) {
        const Words signs = SignsOfSevens(words[2 * i + 1]);
        sink.Chunk(
            4 * half + i,
            [&](size_t q)
                FUSENORM_LAMBDA { return codes.Quad(i, q / 2 % 2, q / 4, q % 2, signs, q); },
            [&](size_t) FUSENORM_LAMBDA { return OddScale(words[2 * i + 1], 28); });
      }
    }
    sink.End(hn::Mul(FirstHalf(block), hn::Set(df, 0.125f)));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_IQ2_XXS_INL_H_
