// The dot product of codes with AVX2. Sums stay in 16 bits for as long as they must fit, and the
// instruction that widens them also applies the scale. quad_dot-inl.h describes the members.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_AVX2_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_AVX2_INL_H_

#include <algorithm>
#include <bit>

#include "simd/formats/coding.h"
#include "simd/product/tile-inl.h"
#include "simd/vec/words-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kCodeTileRows = 4;
inline constexpr size_t kStreamedRows = 3;
inline constexpr bool kFoldsScales = false;  // Larger codes would have to be widened more often.

HWY_INLINE Ints AddPairs(Ints sum, Words pairs, Words x) {
  return hn::Add(sum, Ints{_mm256_madd_epi16(pairs.raw, x.raw)});
}

template <Coding kCoding>
struct Dot {
  // Two products of a larger code would saturate, so it is taken a nibble at a time.
  static constexpr size_t kParts = kCoding.most_code > 128 ? 2 : 1;
  static constexpr size_t kGroupQuads = kCoding.group() / 4;
  static constexpr size_t kShortQuads =
      std::min(kGroupQuads, std::bit_floor<size_t>(128 / (kParts == 2 ? 15 : kCoding.most_code)));
  static constexpr bool kScaled = kCoding.scale_group != 0;

  static HWY_INLINE Words Operand(Words codes, size_t part) {
    return kParts == 1 ? codes : Nibbles(codes, part);
  }
  template <class Parts>
  static HWY_INLINE Words Codes(const Parts& operand) {
    return kParts == 1 ? operand(0) : hn::Or(operand(0), Up(operand(1), 4));
  }
  // In both halves of the lane.
  static HWY_INLINE Ints Factor(Ints scale) {
    return hn::BitCast(di, PickBytes(hn::BitCast(du, scale), 0x01000100));
  }

  // One that the scale is still to multiply has 16 bits, which leave no room for the offset.
  static constexpr bool kStarts = kCoding.offset != 0;
  static HWY_INLINE int32_t Start(int32_t sum) {
    return kScaled ? -sum & 0xFFFF : -sum * kCoding.offset;
  }

  template <size_t kRows, size_t kWide, class Row, class Operands, class Factors>
  static HWY_INLINE void AddGroup(Ints (&totals)[kRows][kWide], const Row* x, size_t group,
                                  const Operands& operand, const Factors& factor) {
    const auto times = [&](size_t v, int16_t multiple) FUSENORM_LAMBDA {
      const __m256i constant = _mm256_set1_epi16(multiple);
      if constexpr (kScaled) return Words{_mm256_mullo_epi16(factor(v).raw, constant)};
      return Words{constant};
    };
    FUSENORM_UNROLL
    for (size_t first = 0; first < kParts * kGroupQuads; first += kShortQuads) {
      const size_t part = first / kGroupQuads;
      __m256i shorts[kRows][kWide];
      FUSENORM_UNROLL
      for (size_t i = 0; i < kShortQuads; ++i) {
        const size_t q = (first + i) % kGroupQuads;
        const auto codes =
            WordsFrom<kWide>([&](size_t v) FUSENORM_LAMBDA { return operand(v, q, part); });
        // Or the compiler would keep each quad of x for the next part.
        const Row* rows = kParts > 1 ? Opaque(x) : x;
        ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          const Words quad = rows[r].quads[group * kGroupQuads + q].Spread();
          Words pairs{_mm256_maddubs_epi16(codes[v].raw, quad.raw)};
          if (i != 0) pairs.raw = _mm256_add_epi16(shorts[r][v], pairs.raw);
          KeepInOrder(pairs);
          shorts[r][v] = pairs.raw;
        });
      }
      ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
        Ints wide{_mm256_madd_epi16(shorts[r][v], times(v, part == 0 ? 1 : 16).raw)};
        if (kStarts && first == 0) {
          wide = kScaled ? AddPairs(wide, times(v, kCoding.offset), x[r].starts[group].Spread())
                         : hn::Add(wide, hn::BitCast(di, x[r].starts[group].Spread()));
        }
        totals[r][v] = hn::Add(totals[r][v], wide);
        KeepInOrder(totals[r][v]);
      });
    }
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_AVX2_INL_H_
