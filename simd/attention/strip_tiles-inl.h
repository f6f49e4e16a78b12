// The two products of a few queries with a strip of keys or values, as it lies in memory.

#ifndef FUSENORM_SIMD_ATTENTION_STRIP_TILES_INL_H_
#define FUSENORM_SIMD_ATTENTION_STRIP_TILES_INL_H_

#include <type_traits>

#include "simd/attention/head_rows-inl.h"
#include "simd/vec/registers-inl.h"
#include "simd/vec/row_lanes-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kWidest = 576;

// Fetches for each chunk that is read.
template <class Strip>
HWY_INLINE void FetchChunk(Lookahead& ahead) {
  Prefetch(reinterpret_cast<const void*>(ahead.address), 0, Strip::kChunkBytes);
  ahead.address += ahead.pace;
}

// Within each 16 bytes: the sums of a's and of b's lanes that are half of those bytes apart, in
// turn.
template <class Unit, class V>
HWY_INLINE V AddHalves(V a, V b) {
  const hn::DFromV<V> d;
  const hn::Repartition<Unit, decltype(d)> units;
  return hn::Add(
      hn::BitCast(d, hn::InterleaveLower(units, hn::BitCast(units, a), hn::BitCast(units, b))),
      hn::BitCast(d, hn::InterleaveUpper(units, hn::BitCast(units, a), hn::BitCast(units, b))));
}

// A score is summed in eight lanes on every target.
inline constexpr hn::CappedTag<float, 8> d8;
using Eighths = hn::Vec<hn::CappedTag<float, 8>>;
inline constexpr size_t kParts = 8 / hn::MaxLanes(d8);

// Adds a chunk of two keys to their sums.
template <size_t kRows, class Strip>
HWY_INLINE void AddChunks(Strip k, size_t key, const float* q, size_t dim, size_t index,
                          Lookahead& ahead, Eighths (&sums)[2][kRows * kParts]) {
  const auto first = k.ChunkAt(d8, key, index), second = k.ChunkAt(d8, key + 1, index);
  FUSENORM_UNROLL
  for (size_t i = 0; i < kChunk; i += 8 / kParts) {
    if (i % (kChunk / 2) == 0) FetchChunk<Strip>(ahead);
    const Eighths a = first.Load(i), b = second.Load(i);
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Eighths x = InRegister(hn::Load(d8, q + r * dim + index * kChunk + i));
      const size_t at = r * kParts + i * kParts / 8 % kParts;
      sums[0][at] = hn::MulAdd(x, a, sums[0][at]);
      sums[1][at] = hn::MulAdd(x, b, sums[1][at]);
    }
  }
}

// Whether keys of Q8_0 meet queries that are rounded to 16 bits, which saves widening them to
// floats.
inline constexpr bool kMultipliesCodes = HWY_ARCH_X86;

// In place. Its unit follows its codes, and is NaN if it is not finite.
HWY_INLINE void RoundQuery(float* q, size_t dim) {
  Magnitudes lanes = hn::Zero(di);
  for (size_t col = 0; col < dim; col += kChunk)
    lanes = hn::Max(lanes, MagnitudesOf(LoadChunk(q + col)));
  const float largest = Largest(lanes), factor = largest > 0x1p-100f ? 32'767 / largest : 0;
  const hn::Rebind<int16_t, FloatTag> d16;
  for (size_t col = 0; col < dim; col += kLanes) {
    hn::Store(hn::DemoteTo(d16, hn::NearestInt(hn::Mul(Widen(q + col), hn::Set(df, factor)))), d16,
              reinterpret_cast<int16_t*>(q) + col);
  }
  q[dim / 2] = largest / 32'767 + (largest - largest);
}

#if HWY_ARCH_X86
template <size_t kRows>
HWY_INLINE void AddCodes(Q8Strip k, size_t key, const float* q, size_t dim, size_t index,
                         Lookahead& ahead, Eighths (&sums)[2][kRows]) {
  FUSENORM_UNROLL
  for (size_t i = 0; i < 2; ++i) {
    FetchChunk<Q8Strip>(ahead);
    const auto chunk = k.ChunkAt(d8, key + i, index);
    const auto* bytes = reinterpret_cast<const __m128i*>(chunk.codes);
    const __m256i a = _mm256_cvtepi8_epi16(_mm_loadu_si128(bytes)),
                  b = _mm256_cvtepi8_epi16(_mm_loadu_si128(bytes + 1));
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const auto* x = reinterpret_cast<const __m256i*>(q + r * dim + index * kChunk / 2);
      const __m256i dot = _mm256_add_epi32(_mm256_madd_epi16(a, x[0]), _mm256_madd_epi16(b, x[1]));
      sums[i][r] = hn::MulAdd(Eighths{_mm256_cvtepi32_ps(dot)}, chunk.unit, sums[i][r]);
    }
  }
}
#endif

// A strip's scores, for kRows queries that are `dim` apart.
template <size_t kRows, class Strip>
HWY_NOINLINE void ScoreTile(Strip k, const float* q, size_t dim, float* scores, Lookahead& moving) {
  constexpr bool kRounded = kMultipliesCodes && std::is_same_v<Strip, Q8Strip>;
  Lookahead ahead = moving;
  for (size_t key = 0; key < kStripKeys; key += 4) {
    Eighths halved[2][kRows][kParts];
    FUSENORM_UNROLL
    for (size_t pair = 0; pair < 2; ++pair) {
      Eighths sums[2][kRows * kParts];
      ForEachSum<2, kRows * kParts>([&](size_t i, size_t j)
                                        FUSENORM_LAMBDA { sums[i][j] = hn::Zero(d8); });
      size_t index = 0;
      do {
        if constexpr (kRounded) {
          AddCodes<kRows>(k, key + 2 * pair, q, dim, index, ahead, sums);
        } else {
          AddChunks<kRows>(k, key + 2 * pair, q, dim, index, ahead, sums);
        }
      } while (++index < dim / kChunk);
      FUSENORM_UNROLL
      for (size_t i = 0; i < kRows * kParts; ++i)
        halved[pair][i / kParts][i % kParts] = AddHalves<float>(sums[0][i], sums[1][i]);
    }
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const hn::Full128<float> d4;
      const Eighths sums = AddHalves<double>(halved[0][r][0], halved[1][r][0]);
#if HWY_ARCH_X86
      const auto four = hn::Add(hn::LowerHalf(d4, sums), hn::UpperHalf(d4, sums));
#else
      const auto four = hn::Add(sums, AddHalves<double>(halved[0][r][1], halved[1][r][1]));
#endif
      hn::Store(kRounded ? hn::Mul(four, hn::Set(d4, q[r * dim + dim / 2])) : four, d4,
                scores + r * kKeyBlock + key);
    }
  }
  moving = ahead;
}

// What each of a strip's values is multiplied by, for each of kRows queries: its weight.
template <size_t kRows, class Strip>
struct Factors {
  static constexpr size_t kStride = kKeyBlock;  // From one query's to the next.

  HWY_INLINE Factors(Strip /*v*/, const float* weights, size_t /*dim*/) : weights(weights) {}
  HWY_INLINE const float* OfChunk(size_t /*chunk*/) const { return weights; }
  template <class Reader>
  static HWY_INLINE Floats Load(const Reader& chunk, size_t i) {
    return chunk.Load(i);
  }

  const float* weights;
};

// With the units in the weights, the codes need no multiplication of their own.
template <size_t kRows>
struct Factors<kRows, Q8Strip> {
  static constexpr size_t kStride = kStripKeys;

  HWY_INLINE Factors(Q8Strip v, const float* weights, size_t dim) {
    F16 units[kWidest / kChunk][kStripKeys];
    for (size_t chunk = 0; chunk < dim / kChunk; ++chunk) {
      FUSENORM_UNROLL
      for (size_t key = 0; key < kStripKeys; ++key)
        units[chunk][key].bits =
            Opaque(reinterpret_cast<const QuantBlockQ8_0*>(v.rows[key])[chunk].scale);
    }
    for (size_t chunk = 0; chunk < dim / kChunk; ++chunk) {
      ForEachSum<kRows, kStripKeys / kLanes>([&](size_t r, size_t k) FUSENORM_LAMBDA {
        hn::Store(
            hn::Mul(Widen(weights + r * kKeyBlock + k * kLanes), Widen(units[chunk] + k * kLanes)),
            df, all[chunk] + r * kStride + k * kLanes);
      });
    }
  }
  HWY_INLINE const float* OfChunk(size_t chunk) const { return all[chunk]; }
  template <class Reader>
  static HWY_INLINE Floats Load(const Reader& chunk, size_t i) {
    return chunk.Codes(i);
  }

  HWY_ALIGN float all[kWidest / kChunk][kRows * kStride];
};

// Adds a strip's values, weighted, to the sums of kRows queries.
template <size_t kRows, class Strip>
HWY_NOINLINE void SumTile(Strip v, const float* weights, size_t dim, float* sums,
                          Lookahead& moving) {
  // A chunk, unless its sums would fill the registers.
  constexpr size_t kWide = kRows * kVectors > (HWY_ARCH_X86 ? 12 : 24) ? kVectors / 2 : kVectors;
  using Weights = Factors<kRows, Strip>;
  const Weights all(v, weights, dim);
  Lookahead ahead = {moving.address, DivCeil(moving.pace * kWide, kVectors)};
  for (size_t index = 0; index < dim / kChunk; ++index) {
    const float* factors = all.OfChunk(index);
    FUSENORM_UNROLL
    for (size_t part = 0; part < kChunk; part += kWide * kLanes) {
      Floats acc[kRows][kWide];
      const auto sum_at = [&](size_t r, size_t j) FUSENORM_LAMBDA {
        return sums + r * dim + index * kChunk + part + j * kLanes;
      };
      ForEachSum<kRows, kWide>([&](size_t r, size_t j)
                                   FUSENORM_LAMBDA { acc[r][j] = hn::LoadU(df, sum_at(r, j)); });
      _Pragma("GCC unroll 2") for (size_t key = 0; key < kStripKeys; ++key) {
        FetchChunk<Strip>(ahead);
        const auto chunk = v.ChunkAt(df, key, index);
        const auto add = [&](size_t r, size_t j) FUSENORM_LAMBDA {
          acc[r][j] = InRegister(Fma(hn::Set(df, factors[r * Weights::kStride + key]),
                                     Weights::Load(chunk, part + j * kLanes), acc[r][j]));
        };
        // The fewer of the two kinds of operand stay in registers.
        if constexpr (kRows > kWide) {
          ForEachSum<kRows, kWide>(add);
        } else {
          ForEachSum<kWide, kRows>([&](size_t j, size_t r) FUSENORM_LAMBDA { add(r, j); });
        }
      }
      ForEachSum<kRows, kWide>([&](size_t r, size_t j)
                                   FUSENORM_LAMBDA { hn::StoreU(acc[r][j], df, sum_at(r, j)); });
    }
  }
  moving.address = ahead.address;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_STRIP_TILES_INL_H_
