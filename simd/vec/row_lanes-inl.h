// Reads kLanes places in memory at once, so that the bytes of each land in a lane of their own.

#ifndef FUSENORM_SIMD_VEC_ROW_LANES_INL_H_
#define FUSENORM_SIMD_VEC_ROW_LANES_INL_H_

#include <cstring>

#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

// Four bytes a lane.
using Words = hn::Vec<decltype(du)>;
using Ints = hn::Vec<decltype(di)>;

template <size_t kCount>
struct WordArray {
  Words at[kCount];

  HWY_INLINE Words operator[](size_t i) const { return at[i]; }
};

// make(i) for each i, in order.
template <size_t kCount, class Make>
HWY_INLINE WordArray<kCount> WordsFrom(const Make& make) {
  WordArray<kCount> words;
  FUSENORM_UNROLL
  for (size_t i = 0; i < kCount; ++i) words.at[i] = make(i);
  return words;
}

#if !FUSENORM_SCALAR
// Four vectors of 32-bit lanes, within each 16 bytes.
template <class V>
HWY_INLINE void TransposeFours(V* v) {
  const hn::DFromV<V> d32;
  const hn::Repartition<uint64_t, decltype(d32)> d64;
  const auto a = hn::BitCast(d64, hn::InterleaveLower(d32, v[0], v[1]));
  const auto b = hn::BitCast(d64, hn::InterleaveLower(d32, v[2], v[3]));
  const auto c = hn::BitCast(d64, hn::InterleaveUpper(d32, v[0], v[1]));
  const auto d = hn::BitCast(d64, hn::InterleaveUpper(d32, v[2], v[3]));
  v[0] = hn::BitCast(d32, hn::InterleaveLower(d64, a, b));
  v[1] = hn::BitCast(d32, hn::InterleaveUpper(d64, a, b));
  v[2] = hn::BitCast(d32, hn::InterleaveLower(d64, c, d));
  v[3] = hn::BitCast(d32, hn::InterleaveUpper(d64, c, d));
}

// kBytes from each of at(first), at(first + 1) and so on.
template <size_t kBytes, class D, class At>
HWY_INLINE hn::Vec<D> GatherRuns(D d, size_t first, const At& at) {
  constexpr size_t kRuns = hn::MaxLanes(D()) * 4 / kBytes;
  if constexpr (kRuns == 1) {
    return hn::BitCast(
        d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(at(first))));
  } else {
    const hn::Half<D> half;
    const auto lower = GatherRuns<kBytes>(half, first, at);
#if HWY_TARGET == HWY_AVX2
    // More of a core's units blend than insert.
    const __m256i upper = _mm256_broadcastsi128_si256(GatherRuns<kBytes>(half, first + 1, at).raw);
    return Words{_mm256_blend_epi32(_mm256_castsi128_si256(lower.raw), upper, 0xF0)};
#else
    return hn::Combine(d, GatherRuns<kBytes>(half, first + kRuns / 2, at), lower);
#endif
  }
}
#endif

// The same pointer or count, which the compiler can then neither foresee nor compute earlier.
template <class T>
HWY_INLINE T Opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Runs of four lanes in a vector.
inline constexpr size_t kFours = (kLanes + 3) / 4;

class RowLanes {
 public:
  // Each lane is `stride` after the one before.
  HWY_INLINE RowLanes(const std::byte* data, size_t stride)
      : RowLanes(data, 4 * stride, kFours, stride) {}

  // Each four lanes start `outer` after the four before, and lie `inner` apart. Those past the
  // first `fours` repeat the last of them.
  HWY_INLINE RowLanes(const std::byte* data, size_t outer, size_t fours, size_t inner)
      : first_(data),
        second_(fours > 1 ? first_ + outer : first_),
        third_(fours > 2 ? second_ + outer : second_),
        fourth_(fours > 3 ? third_ + outer : third_),
        one_(inner),
        two_(2 * inner),
        three_(3 * inner) {
    Advance(0);
  }

  // Of each four lanes, those past the first `count`, which is under 4, then repeat the last of
  // them.
  HWY_INLINE void KeepOnly(size_t count) {
    if (count < 2) one_ = 0;
    if (count < 3) two_ = one_;
    three_ = two_;
  }

  // The compiler is kept from seeing how the lanes lie, or it would hold a pointer to each, and run
  // out of registers.
  HWY_INLINE void Advance(size_t bytes) {
    first_ = Opaque(first_ + bytes);
    if (kFours > 1) second_ = Opaque(second_ + bytes);
    if (kFours > 2) third_ = Opaque(third_ + bytes), fourth_ = Opaque(fourth_ + bytes);
    one_ = Opaque(one_), two_ = Opaque(two_), three_ = Opaque(three_);
  }

  // The 4, 8 or 16 words of each lane that start `offset` bytes in. They need no alignment.
  template <size_t kCount>
  HWY_INLINE WordArray<kCount> Load(size_t offset) const {
    WordArray<kCount> words;
#if FUSENORM_SCALAR
    for (size_t i = 0; i < kCount; ++i) {
      uint32_t word = 0;
      std::memcpy(&word, Row(0) + offset + 4 * i, sizeof(word));
      words.at[i] = hn::Set(du, word);
    }
#else
    FUSENORM_UNROLL
    for (size_t i = 0; i < 4; ++i) {
#if HWY_TARGET == HWY_AVX3
      // The even and the odd 16 bytes of two vectors.
      const auto split = [](Words a, Words b, Words& even, Words& odd) FUSENORM_LAMBDA {
        even = Words{_mm512_shuffle_i32x4(a.raw, b.raw, 0x88)};
        odd = Words{_mm512_shuffle_i32x4(a.raw, b.raw, 0xDD)};
      };
      if constexpr (kCount == 8) {
        split(Gather<32>(i, offset), Gather<32>(i + 8, offset), words.at[i], words.at[i + 4]);
        continue;
      } else if constexpr (kCount == 16) {
        Words even[2], odd[2];
        split(Gather<64>(i, offset), Gather<64>(i + 4, offset), even[0], odd[0]);
        split(Gather<64>(i + 8, offset), Gather<64>(i + 12, offset), even[1], odd[1]);
        split(even[0], even[1], words.at[i], words.at[i + 8]);
        split(odd[0], odd[1], words.at[i + 4], words.at[i + 12]);
        continue;
      }
#endif
      FUSENORM_UNROLL
      for (size_t first = 0; first < kCount; first += 4)
        words.at[first + i] = Gather<16>(i, offset + 4 * first);
    }
    FUSENORM_UNROLL
    for (size_t first = 0; first < kCount; first += 4) TransposeFours(words.at + first);
#endif
    return words;
  }

#if HWY_TARGET == HWY_AVX2
  // The first two bytes of each lane, for less than Load takes.
  HWY_INLINE __m128i FirstPairs() const {
    const auto pair = [&](size_t lane) FUSENORM_LAMBDA {
      int16_t bits = 0;
      std::memcpy(&bits, Row(lane), sizeof(bits));
      return bits;
    };
    __m128i pairs = _mm_loadu_si32(Row(0));
    pairs = _mm_insert_epi16(_mm_insert_epi16(_mm_insert_epi16(pairs, pair(1), 1), pair(2), 2),
                             pair(3), 3);
    pairs = _mm_insert_epi16(_mm_insert_epi16(pairs, pair(4), 4), pair(5), 5);
    return _mm_insert_epi16(_mm_insert_epi16(pairs, pair(6), 6), pair(7), 7);
  }
#endif

 private:
  HWY_INLINE const std::byte* Row(size_t row) const {
    const size_t four = row / 4, lane = row % 4;
    return (four == 0   ? first_
            : four == 1 ? second_
            : four == 2 ? third_
                        : fourth_) +
           (lane == 0   ? 0
            : lane == 1 ? one_
            : lane == 2 ? two_
                        : three_);
  }

#if !FUSENORM_SCALAR
  // kBytes of every fourth lane, from `row` on.
  template <size_t kBytes>
  HWY_INLINE Words Gather(size_t row, size_t offset) const {
    return GatherRuns<kBytes>(du, 0,
                              [&](size_t i) FUSENORM_LAMBDA { return Row(row + 4 * i) + offset; });
  }
#endif

  // Not arrays, which would stay in memory.
  const std::byte *first_, *second_, *third_, *fourth_;
  size_t one_, two_, three_;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_ROW_LANES_INL_H_
