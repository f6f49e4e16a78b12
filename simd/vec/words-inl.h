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

// Adds `amount` to each byte b of `codes` for which bit 4 * nibble + b of `bits` is set.
HWY_INLINE Words AddWhereSet(Words codes, Words bits, size_t nibble, uint8_t amount) {
#if FUSENORM_SCALAR
  const uint32_t ones = (hn::GetLane(bits) >> 4 * nibble & 15) * 0x204081 & kEachByte;
  return hn::Add(codes, hn::Set(du, ones * amount));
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

// Each half of a lane, which is under kEntries, becomes the table's entry. The table is aligned to
// 64 bytes, and two more bytes follow it.
template <size_t kEntries>
HWY_INLINE Words LookUpHalves(const uint16_t* table, Words indices) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kEntries == 64) {
    return Words{_mm512_permutex2var_epi16(_mm512_load_si512(table), indices.raw,
                                           _mm512_load_si512(table + 32))};
  } else {
    constexpr size_t kHalf = kEntries / 2;
    return Words{_mm512_mask_blend_epi16(
        _mm512_test_epi16_mask(indices.raw, _mm512_set1_epi16(kHalf)),
        LookUpHalves<kHalf>(table, indices).raw, LookUpHalves<kHalf>(table + kHalf, indices).raw)};
  }
#elif HWY_TARGET == HWY_AVX2
  const auto* words = reinterpret_cast<const int*>(table);
  const Words low{_mm256_i32gather_epi32(words, Masked(indices, 0xFFFF).raw, 2)};
  const Words high{_mm256_i32gather_epi32(words, Down(indices, 16).raw, 2)};
  return hn::Or(Masked(low, 0xFFFF), Up(high, 16));
#else
  HWY_ALIGN uint32_t lanes[kLanes];
  hn::Store(indices, du, lanes);
  for (uint32_t& lane : lanes) lane = table[lane & 0xFFFF] | uint32_t{table[lane >> 16]} << 16;
  return hn::Load(du, lanes);
#endif
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_WORDS_INL_H_
