// Narrow attention's tile with NEON's i8mm. A product of 16-bit codes is four products of their
// bytes, and that is still twice the rate of floats.

#ifndef FUSENORM_SIMD_ATTENTION_BYTE_TILE_INL_H_
#define FUSENORM_SIMD_ATTENTION_BYTE_TILE_INL_H_

#include <algorithm>

#include "simd/attention/short_tile.h"
#include "simd/vec/byte_matrix-inl.h"
#include "simd/vec/registers-inl.h"

FUSENORM_BEGIN_TARGET

// Eight codes of each of two rows or queries. i8mm has no form for unsigned columns, so a query's
// low bytes are less 128, and each sum starts with what that takes away.
struct BytePair {
  Words low, high;
};

// The depth that is taken apart at once, in eights of codes.
inline constexpr size_t kByteTurns = 16;

// From a vector with the first two words of both, and one with their last two.
HWY_INLINE BytePair BytesOf(Words first, Words last) {
  const uint8x16_t a = vreinterpretq_u8_u32(first.raw), b = vreinterpretq_u8_u32(last.raw);
  return {Words(vreinterpretq_u32_u8(vtrn1q_u8(a, b))),
          Words(vreinterpretq_u32_u8(vtrn2q_u8(a, b)))};
}

// Calls take(pair, first, last) for four rows. Each vector at `from`, which lie `stride` apart, has
// four words of a row or, kAcross, one word of them all.
template <bool kAcross, class Take>
HWY_INLINE void ForEachPair(const uint32_t* from, size_t stride, const Take& take) {
  const auto v =
      WordsFrom<4>([&](size_t i) FUSENORM_LAMBDA { return hn::LoadU(du, from + i * stride); });
  if constexpr (kAcross) {
    take(0, hn::InterleaveLower(du, v[0], v[1]), hn::InterleaveLower(du, v[2], v[3]));
    take(1, hn::InterleaveUpper(du, v[0], v[1]), hn::InterleaveUpper(du, v[2], v[3]));
  } else {
    take(0, Halves(v[0], v[1], 0), Halves(v[0], v[1], 1));
    take(1, Halves(v[2], v[3], 0), Halves(v[2], v[3], 1));
  }
}

// Four rows by eight queries. Each sum takes three registers, for the three places of its terms.
HWY_INLINE void MultiplyByteTile(const BytePair (*x)[2], const Ints (&starts)[2],
                                 const BytePair (*queries)[4], size_t turns, bool resumes,
                                 int32_t* sums) {
  Ints ones[2][4], bytes[2][4], shorts[2][4];
  ForEachSum<2, 4>([&](size_t r, size_t q) FUSENORM_LAMBDA {
    ones[r][q] = starts[r];
    bytes[r][q] = shorts[r][q] = hn::Zero(di);
  });
  const auto* end = x + turns;
  do {
    ForEachSum<4, 2>([&](size_t q, size_t r) FUSENORM_LAMBDA {
      const BytePair &row = (*x)[r], &query = (*queries)[q];
      ones[r][q] = AddByteMatrices<false>(ones[r][q], row.low, query.low);
      bytes[r][q] = AddByteMatrices<false>(bytes[r][q], row.low, query.high);
      shorts[r][q] = AddByteMatrices(shorts[r][q], row.high, query.high);
      bytes[r][q] = AddByteMatrices(bytes[r][q], row.high, query.low);
    });
    ++queries;
  } while (++x != end);
  ForEachSum<2, 4>([&](size_t r, size_t q) FUSENORM_LAMBDA {
    ones[r][q] =
        hn::Add(ones[r][q], hn::ShiftLeft<8>(hn::Add(bytes[r][q], hn::ShiftLeft<8>(shorts[r][q]))));
  });
  ForEachSum<4, 2>([&](size_t r, size_t v) FUSENORM_LAMBDA {
    int32_t* to = sums + r * kGroupQueries + v * kLanes;
    const Ints total = Halves(ones[r / 2][2 * v], ones[r / 2][2 * v + 1], r % 2);
    hn::Store(resumes ? hn::Add(total, hn::Load(di, to)) : total, di, to);
  });
}

template <bool kTransposed>
void MultiplyInBytes(const ShortProduct& given) {
  const auto [x, rows, x_stride, panel, words, queries, sums] = given;
  BytePair of_queries[kGroupQueries / 8][kByteTurns][4], of_rows[kByteTurns][2];
  for (size_t first = 0; first < words; first += 4 * kByteTurns) {
    const size_t turns = std::min(kByteTurns, (words - first) / 4);
    for (size_t i = 0; i < turns; ++i) {
      for (size_t query = 0; query < queries; query += 4) {
        ForEachPair<true>(panel + (first + 4 * i) * kGroupQueries + query, kGroupQueries,
                          [&](size_t pair, Words a, Words b) FUSENORM_LAMBDA {
                            const BytePair bytes = BytesOf(a, b);
                            of_queries[query / 8][i][query % 8 / 2 + pair] = {
                                hn::Xor(bytes.low, hn::Set(du, 0x80808080)), bytes.high};
                          });
      }
    }
    for (size_t row = 0; row < rows; row += 4) {
      const size_t word_stride = kTransposed ? kShortUnit : 1;
      const uint32_t* own =
          x + (kTransposed ? row / kShortUnit * x_stride + row % kShortUnit : row * x_stride);
      Ints starts[2] = {hn::Zero(di), hn::Zero(di)};
      for (size_t i = 0; i < turns; ++i) {
        ForEachPair<kTransposed>(
            own + (first + 4 * i) * word_stride, kTransposed ? kShortUnit : x_stride,
            [&](size_t pair, Words a, Words b) FUSENORM_LAMBDA {
              of_rows[i][pair] = BytesOf(a, b);
              starts[pair] =
                  Ints(vpadalq_s16(vpadalq_s16(starts[pair].raw, vreinterpretq_s16_u32(a.raw)),
                                   vreinterpretq_s16_u32(b.raw)));
            });
      }
      FUSENORM_UNROLL
      for (size_t pair = 0; pair < 2; ++pair)
        starts[pair] = hn::ShiftLeft<7>(hn::Add(starts[pair], hn::Shuffle2301(starts[pair])));
      for (size_t query = 0; query < queries; query += 8) {
        MultiplyByteTile(of_rows, starts, of_queries[query / 8], turns, first != 0,
                         sums + row * kGroupQueries + query);
      }
    }
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_BYTE_TILE_INL_H_
