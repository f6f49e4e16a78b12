// Takes apart the four bytes in each lane: fields, halves, and look-ups in small tables.

#ifndef FUSENORM_SIMD_VEC_WORDS_INL_H_
#define FUSENORM_SIMD_VEC_WORDS_INL_H_

#include <array>

#include "simd/vec/convert-inl.h"
#include "simd/vec/row_lanes-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr uint32_t kEachByte = 0x01010101;

HWY_INLINE Words Masked(Words words, uint32_t mask) { return hn::And(words, hn::Set(du, mask)); }
HWY_INLINE Words Up(Words words, size_t bits) {
  return bits == 0 ? words : hn::ShiftLeftSame(words, static_cast<int>(bits));
}
HWY_INLINE Words Down(Words words, size_t bits) {
  return bits == 0 ? words : hn::ShiftRightSame(words, static_cast<int>(bits));
}

// In each byte, the `width` bits that start at `from`, moved to start at `to`.
HWY_INLINE Words Field(Words words, size_t from, size_t width, size_t to = 0) {
#if HWY_ARCH_ARM && !FUSENORM_SCALAR
  if (to == 0 && from + width == 8) {  // NEON shifts bytes.
    const auto bytes = hn::BitCast(hn::Full128<uint8_t>(), words);
    return hn::BitCast(du, hn::ShiftRightSame(bytes, static_cast<int>(from)));
  }
#endif
  return Masked(from >= to ? Down(words, from - to) : Up(words, to - from),
                (((1u << width) - 1) << to) * kEachByte);
}

HWY_INLINE Words Nibbles(Words words, size_t upper) { return Field(words, 4 * upper, 4); }

// Of the lane as one number: the `width` bits that start at `from`.
HWY_INLINE Ints Number(Words words, size_t from, size_t width) {
  const Words low = Down(words, from);
  return hn::BitCast(di, from + width == 32 ? low : Masked(low, (1u << width) - 1));
}

HWY_INLINE Ints SignedByte(Words words, size_t byte) {
  return hn::ShiftRight<24>(hn::BitCast(di, Up(words, 24 - 8 * byte)));
}

// Bytes 0 and 2, or 1 and 3, in 16 bits each.
HWY_INLINE Words OtherBytes(Words words, size_t odd) {
  return Masked(Down(words, 8 * odd), 0x00FF00FF);
}

// The word that starts in the middle of `first`.
HWY_INLINE Words Between(Words first, Words second) {
  return hn::Or(Down(first, 16), Up(second, 16));
}

// The f16 in the lane's lower or upper half.
HWY_INLINE Floats HalfAt(Words words, size_t upper) {
#if FUSENORM_SCALAR
  return hn::Set(df, ToFloat(F16{static_cast<uint16_t>(hn::GetLane(words) >> 16 * upper)}));
#elif HWY_TARGET == HWY_AVX2
  // The lower halves and then the upper ones, so that taking both sorts them once.
  const __m256i order = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i sorted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(words.raw, order), 0xD8);
  return Floats{_mm256_cvtph_ps(upper != 0 ? _mm256_extracti128_si256(sorted, 1)
                                           : _mm256_castsi256_si128(sorted))};
#else
  return hn::PromoteTo(df, hn::BitCast(df16, hn::TruncateTo(dh, Down(words, 16 * upper))));
#endif
}

#if !FUSENORM_SCALAR
inline constexpr hn::Repartition<uint8_t, FloatTag> db;

// Each byte of the result is the byte of its lane that `which` has there, or 0 for 0x80.
HWY_INLINE Words PickBytes(Words words, uint32_t which) {
  alignas(16) const uint32_t from[] = {which, which + 4 * kEachByte, which + 8 * kEachByte,
                                       which + 12 * kEachByte};
  return hn::BitCast(du, hn::TableLookupBytesOr0(hn::BitCast(db, words),
                                                 hn::BitCast(db, hn::LoadDup128(du, from))));
}
#endif

// Bytes 0 and 1, or 2 and 3, in 16 bits each.
HWY_INLINE Words PairOfBytes(Words words, size_t upper) {
#if FUSENORM_SCALAR
  const Words pair = Down(words, 16 * upper);
  return hn::Or(Masked(pair, 0xFF), Up(Masked(pair, 0xFF00), 8));
#else
  return PickBytes(words, upper != 0 ? 0x80038002 : 0x80018000);
#endif
}

// Adds `amount`, of up to 16, to each byte b of `codes` for which bit 4 * nibble + b of `bits` is
// set.
HWY_INLINE Words AddWhereSet(Words codes, Words bits, size_t nibble, uint8_t amount) {
#if FUSENORM_SCALAR
  const uint32_t ones = (hn::GetLane(bits) >> 4 * nibble & 15) * 0x204081 & kEachByte;
  return hn::Add(codes, hn::Set(du, ones * amount));
#elif HWY_TARGET == HWY_AVX2
  // Each byte is 0, or else one bit: a positive one, or one of at least 16.
  const __m256i bit =
      Masked(PickBytes(bits, nibble / 2 * kEachByte), 0x08040201u << nibble % 2 * 4).raw;
  const __m256i all = hn::Set(db, amount).raw;
  return Words{_mm256_add_epi8(
      codes.raw, nibble % 2 == 0 ? _mm256_sign_epi8(all, bit) : _mm256_min_epu8(all, bit))};
#else
  const auto set = hn::TestBit(hn::BitCast(db, PickBytes(bits, nibble / 2 * kEachByte)),
                               hn::BitCast(db, hn::Set(du, 0x08040201u << nibble % 2 * 4)));
  const auto bytes = hn::BitCast(db, codes);
#if HWY_TARGET == HWY_AVX3
  return Words{_mm512_mask_add_epi8(bytes.raw, set.raw, bytes.raw, hn::Set(db, amount).raw)};
#else
  return hn::BitCast(du, hn::Add(bytes, hn::IfThenElseZero(set, hn::Set(db, amount))));
#endif
#endif
}

struct alignas(16) ByteTable {
  uint8_t at[16];
};

// Each byte, which is under 16, becomes the table's.
HWY_INLINE Words LookUpBytes(const ByteTable& table, Words indices) {
#if FUSENORM_SCALAR
  uint32_t word = 0;
  for (int bit = 0; bit < 32; bit += 8) {
    word |= uint32_t{table.at[hn::GetLane(indices) >> bit & 15]} << bit;
  }
  return hn::Set(du, word);
#else
  return hn::BitCast(du,
                     hn::TableLookupBytes(hn::LoadDup128(db, table.at), hn::BitCast(db, indices)));
#endif
}

#if HWY_TARGET == HWY_AVX3
// Each half of a lane, which is under kEntries, becomes the entry of the table, which is aligned.
template <size_t kEntries>
HWY_INLINE Words LookUpHalves(const uint16_t* table, Words indices) {
  if constexpr (kEntries == 64) {
    return Words{_mm512_permutex2var_epi16(_mm512_load_si512(table), indices.raw,
                                           _mm512_load_si512(table + 32))};
  } else {
    constexpr size_t kHalf = kEntries / 2;
    return Words{_mm512_mask_blend_epi16(
        _mm512_test_epi16_mask(indices.raw, _mm512_set1_epi16(kHalf)),
        LookUpHalves<kHalf>(table, indices).raw, LookUpHalves<kHalf>(table + kHalf, indices).raw)};
  }
}
#else
// An index in each half of a lane, for entries that are loaded one by one: AVX2's gathers take
// twice as long on many CPUs. The loads wait for this store, so make it well before them.
class StoredHalves {
 public:
  HWY_INLINE void Set(Words indices) {
    hn::Store(indices, du, reinterpret_cast<uint32_t*>(halves_));
    asm volatile("" : "+m"(halves_));
  }

  // Each lane's entry, of one or two words, by its lower or upper half.
  template <size_t kWords>
  HWY_INLINE WordArray<kWords> LookUp(const uint32_t* table, size_t upper) const {
    const auto entry = [&](size_t lane)
                           FUSENORM_LAMBDA { return table + kWords * halves_[2 * lane + upper]; };
#if HWY_TARGET == HWY_AVX2
    // Of four lanes: each entry fills a vector, and keeps only its own place.
    const auto blend = [&]<int kPlace>(size_t a, size_t b, size_t c, size_t d) FUSENORM_LAMBDA {
      const auto spread = [&](size_t lane) FUSENORM_LAMBDA {
        return kWords == 1 ? _mm256_broadcastd_epi32(_mm_loadu_si32(entry(lane)))
                           : _mm256_broadcastq_epi64(_mm_loadu_si64(entry(lane)));
      };
      return _mm256_blend_epi32(_mm256_blend_epi32(spread(a), spread(b), kPlace),
                                _mm256_blend_epi32(spread(c), spread(d), kPlace), 0xF0);
    };
    if constexpr (kWords == 1) {
      return {Words{_mm256_blend_epi32(blend.template operator()<0x22>(0, 1, 4, 5),
                                       blend.template operator()<0x88>(2, 3, 6, 7), 0xCC)}};
    } else {
      const __m256 first = _mm256_castsi256_ps(blend.template operator()<0xCC>(0, 1, 4, 5));
      const __m256 second = _mm256_castsi256_ps(blend.template operator()<0xCC>(2, 3, 6, 7));
      return {Words{_mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88))},
              Words{_mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xDD))}};
    }
#else
    return WordsFrom<kWords>([&](size_t i) FUSENORM_LAMBDA {
      HWY_ALIGN uint32_t words[kLanes];
      for (size_t lane = 0; lane < kLanes; ++lane) words[lane] = entry(lane)[i];
      return hn::Load(du, words);
    });
#endif
  }

 private:
  HWY_ALIGN uint16_t halves_[2 * kLanes];
};
#endif

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_WORDS_INL_H_
