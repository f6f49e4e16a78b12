// The dot product of codes with AVX2. Sums stay in 16 bits for as long as they must fit, and the
// instruction that widens them also applies the scale. quad_dot-inl.h describes the members.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_AVX2_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_AVX2_INL_H_

#include <algorithm>
#include <bit>

#include "simd/formats/coding.h"
#include "simd/product/tile-inl.h"
#include "simd/vec/short_dot-inl.h"

FUSENORM_BEGIN_TARGET

constexpr CodeTile CodeTileOf(const Coding& /*coding*/, size_t span) {
  return {4, kTileVectors, span == kChunk};
}
template <Coding kCoding>
inline constexpr size_t kStreamedRows = kCoding.block == kChunk ? 4 : 3;
inline constexpr bool kFoldsScales = false;  // Larger codes would have to be widened more often.

template <Coding kCoding>
struct Dot : UnsignedCodes {
  static constexpr bool kPaired = false;
  static HWY_INLINE Words Operand(Words codes) { return codes; }
  // In both halves of the lane.
  static HWY_INLINE Ints Factor(Ints scale) {
    return hn::BitCast(di, PickBytes(hn::BitCast(du, scale), 0x01000100));
  }

  // Two products of a larger code would saturate, so x is then taken a nibble at a time.
  static constexpr size_t kParts = kCoding.most_code > 128 ? 2 : 1;
  template <class Bytes>
  static HWY_INLINE Bytes Part(Bytes codes, size_t part) {
    if (kParts == 1) return codes;
    return part == 0 ? hn::And(codes, hn::Set(hn::DFromV<Bytes>(), 15)) : hn::ShiftRight<4>(codes);
  }

  // A run's products are taken from its start, and may wrap on the way. So only the result must
  // fit, which is without the offset, and is negated since 16 bits reach further below 0.
  static constexpr bool kStarts = kCoding.offset != 0;
  static constexpr int kLargest = std::max(kCoding.offset, kCoding.most_code - kCoding.offset + 1);
  static constexpr size_t kRunQuads =
      std::min(kCoding.group() / 4, std::bit_floor<size_t>((kParts == 2 ? 1024 : 128) / kLargest));
  static constexpr size_t kRun = 4 * kRunQuads;
  static HWY_INLINE int32_t Start(const int8_t* run, size_t part, int32_t /*sum*/) {
    static_assert(kRunQuads >= 2);
    __m128i sums = _mm_setzero_si128();
    FUSENORM_UNROLL
    for (size_t i = 0; i < kRun; i += 16) {
      const auto codes =
          Part(hn::LoadU(hn::CappedTag<int8_t, std::min<size_t>(kRun, 16)>(), run + i), part);
      sums = _mm_add_epi16(
          sums, _mm_maddubs_epi16(_mm_set1_epi8(static_cast<char>(kCoding.offset)), codes.raw));
    }
    if (kRunQuads > 2) sums = _mm_add_epi16(sums, _mm_unpackhi_epi64(sums, sums));
    return _mm_cvtsi128_si32(_mm_add_epi16(sums, _mm_srli_epi64(sums, 32)));
  }

  template <size_t kRows, size_t kWide, class Row, class Operands, class Factors>
  static HWY_INLINE void AddGroup(Ints (&totals)[kRows][kWide], const Row* x, size_t group,
                                  const Operands& operand, const Factors& factor) {
    constexpr size_t kRuns = kCoding.group() / kRun;
    constexpr bool kScaled = kCoding.scale_group != 0;
    FUSENORM_UNROLL
    for (size_t i = 0; i < kRuns; ++i) {
      const size_t run = group * kRuns + i;
      Words shorts[kParts * kRows][kWide];
      FUSENORM_UNROLL
      for (size_t q = 0; q < kRunQuads; ++q) {
        const auto codes = WordsFrom<kWide>(
            [&](size_t v) FUSENORM_LAMBDA { return operand(v, i * kRunQuads + q); });
        ForEachSum<kParts * kRows, kWide>([&](size_t at, size_t v) FUSENORM_LAMBDA {
          const Row& row = x[at / kParts];
          const __m256i pairs = _mm256_maddubs_epi16(
              codes[v].raw, row.quads[at % kParts][run * kRunQuads + q].Spread().raw);
          Words& sum = shorts[at][v];
          if constexpr (kStarts) {
            sum.raw = _mm256_sub_epi16(q == 0 ? row.starts[at % kParts][run].Spread().raw : sum.raw,
                                       pairs);
          } else {
            sum.raw = q == 0 ? pairs : _mm256_add_epi16(sum.raw, pairs);
          }
          KeepInOrder(sum);
        });
      }
      ForEachSum<kParts * kRows, kWide>([&](size_t at, size_t v) FUSENORM_LAMBDA {
        const __m256i times = kScaled ? factor(v).raw : _mm256_set1_epi16(kStarts ? -1 : 1);
        const Ints wide{_mm256_madd_epi16(shorts[at][v].raw,
                                          at % kParts == 0 ? times : _mm256_slli_epi16(times, 4))};
        Ints& total = totals[at / kParts][v];
        total = kScaled && kStarts ? hn::Sub(total, wide) : hn::Add(total, wide);
        KeepInOrder(total);
      });
    }
  }
};

template <Coding kCoding>
using TileDot = Dot<kCoding>;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_AVX2_INL_H_
