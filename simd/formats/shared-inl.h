// The ways of keeping codes, scales and signs that several formats have in common.

#ifndef FUSENORM_SIMD_FORMATS_SHARED_INL_H_
#define FUSENORM_SIMD_FORMATS_SHARED_INL_H_

#include <algorithm>

#include "simd/formats/codebooks.h"
#include "simd/formats/coding.h"
#include "simd/vec/words-inl.h"

FUSENORM_BEGIN_TARGET

// Before a decoder's loop. Unrolled, its shifts and indices are constants. Where speed is not the
// aim, that would only make the build long.
#if !FUSENORM_SCALAR && !HWY_IS_ASAN && !HWY_IS_TSAN
#define FUSENORM_UNROLL_DECODER FUSENORM_UNROLL
#else
#define FUSENORM_UNROLL_DECODER FUSENORM_ROLLED
#endif

// The f16, or the byte, that a quant block starts with.
HWY_INLINE Floats FirstHalf(const RowLanes& block) {
#if HWY_TARGET == HWY_AVX2
  return Floats{_mm256_cvtph_ps(block.FirstPairs())};
#else
  return HalfAt(block.Load<4>(0)[0], 0);
#endif
}
HWY_INLINE Ints FirstByte(const RowLanes& block) {
#if HWY_TARGET == HWY_AVX2
  return Number(Words{_mm256_cvtepu16_epi32(block.FirstPairs())}, 0, 8);
#else
  return Number(block.Load<4>(0)[0], 0, 8);
#endif
}

// Quad q of a chunk that is 16 bytes: their low nibbles, and then their high ones.
HWY_INLINE Words NibbleQuad(const Words* words, size_t q) { return Nibbles(words[q % 4], q / 4); }

// The codes that stand for the levels, given that offset.
constexpr ByteTable CodesOf(const Levels& levels, int offset) {
  ByteTable table{};
  for (size_t i = 0; i < levels.size(); ++i) table.at[i] = static_cast<uint8_t>(levels[i] + offset);
  return table;
}

// Ends a quant block whose first word is its unit, and an f16 that is added to each value.
template <class Sink>
HWY_INLINE void EndWithAddend(Words first, Sink& sink) {
  sink.End(HalfAt(first, 0), hn::Neg(HalfAt(first, 1)),
           [](size_t) FUSENORM_LAMBDA { return hn::Set(du, 0x00010001); });
}

// 1, 3, ... 31, from the nibble that starts at bit `from`.
HWY_INLINE Ints OddScale(Words words, size_t from) {
  return hn::Or(hn::ShiftLeft<1>(Number(words, from, 4)), hn::Set(di, 1));
}

// The first 16 bytes of Q4_K and Q5_K: two units, and then a scale and a minimum of 6 bits for each
// chunk. Those of chunks 4 to 7 keep their top two bits in the bytes of chunks 0 to 3.
class SixBitScales {
 public:
  HWY_INLINE explicit SixBitScales(const RowLanes& block) : words_(block.Load<4>(0)) {}

  HWY_INLINE Ints Scale(size_t chunk) const { return Number(Four(0, chunk / 4), chunk % 4 * 8, 8); }

  template <class Sink>
  HWY_INLINE void End(Sink& sink) const {
    sink.End(HalfAt(words_[0], 0), HalfAt(words_[0], 1),
             [&](size_t pair) FUSENORM_LAMBDA { return PairOfBytes(Four(1, pair / 2), pair % 2); });
  }

 private:
  // `kind` is 0 for scales and 1 for minimums.
  HWY_INLINE Words Four(size_t kind, size_t later) const {
    if (later == 0) return Field(words_[1 + kind], 0, 6);
    return hn::Or(Nibbles(words_[3], kind), Field(words_[1 + kind], 6, 2, 4));
  }

  WordArray<4> words_;
};

// Each byte has seven signs, and gains an eighth that makes the count of those set even.
HWY_INLINE Words WithParity(Words signs) {
  Words parity = hn::Xor(signs, Up(signs, 4));
  parity = hn::Xor(parity, Up(parity, 2));
  return hn::Or(signs, Masked(hn::Xor(parity, Up(parity, 1)), 0x80 * kEachByte));
}

// A chunk's 32 signs, from four sevens in the low 28 bits.
HWY_INLINE Words SignsOfSevens(Words sevens) {
  const Words halves = hn::Or(Masked(sevens, 0x3FFF), Masked(Up(sevens, 2), 0x3FFF0000));
  return WithParity(hn::Or(Masked(halves, 0x007F007F), Masked(Up(halves, 1), 0x7F007F00)));
}

// Codes from the entries of a Grid, whose entries have kWidth magnitudes, and from their signs.
template <const auto& kGrid, size_t kWidth>
class GridCodes {
  static constexpr int kLargest = *std::ranges::max_element(kGrid.magnitudes);
  static constexpr ByteTable kCodes = [] {
    Levels levels{};
    for (size_t i = 0; i < 8; ++i) {
      levels[i] = kGrid.magnitudes[i];
      levels[i + 8] = static_cast<int8_t>(-kGrid.magnitudes[i]);
    }
    return CodesOf(levels, kLargest);
  }();
  static constexpr size_t kBits = kWidth == 4 ? 3 : 2;  // Of a magnitude's index.
  // Those indices, a byte each.
  static constexpr auto kQuadsOfEntries = [] {
    std::array<uint32_t, std::size(kGrid.entries) * kWidth / 4> quads{};
    for (size_t i = 0; i < quads.size(); ++i) {
      const uint32_t entry = kGrid.entries[i * 4 / kWidth];
      quads[i] = (entry | entry << 12) >> i % (kWidth / 4) * 2 & ((1u << kBits) - 1) * kEachByte;
    }
    return quads;
  }();

 public:
  // With scales that are OddScale's.
  static constexpr Coding CodingWith(size_t scale_group) {
    return {.block = 256,
            .most_code = 2 * kLargest,
            .offset = kLargest,
            .scale_group = scale_group,
            .least_scale = 1,
            .most_scale = 31};
  }

  // indices(chunk, j) has an index in each half of a lane, for half of a quant block's chunks.
  template <class Indices>
  HWY_INLINE explicit GridCodes(const Indices& indices) {
    FUSENORM_UNROLL
    for (size_t i = 0; i < 4 * kWords; ++i) {
#if HWY_TARGET == HWY_AVX3
      indices_[i / kWords][i % kWords] = indices(i / kWords, i % kWords);
#else
      indices_[i / kWords][i % kWords].Set(indices(i / kWords, i % kWords));
#endif
    }
  }

  // Quad `quad` of the entry of the lower or upper index, with the signs in that nibble of `signs`.
  // An entry's quads are taken one after the other.
  HWY_INLINE Words Quad(size_t chunk, size_t j, size_t upper, size_t quad, Words signs,
                        size_t nibble) {
#if HWY_TARGET == HWY_AVX3
    const Words entries = LookUpHalves<std::size(kGrid.entries)>(kGrid.entries, indices_[chunk][j]);
    const Words entry = upper != 0 ? Down(entries, 16) : Masked(entries, 0xFFFF);
    const Words magnitudes = Field(hn::Or(entry, Up(entry, 12)), 2 * quad, kBits);
#else
    if (quad == 0)
      entry_ = indices_[chunk][j].template LookUp<kWidth / 4>(kQuadsOfEntries.data(), upper);
    const Words magnitudes = entry_[quad];
#endif
    return LookUpBytes(kCodes, AddWhereSet(magnitudes, signs, nibble, 8));
  }

 private:
  static constexpr size_t kWords = kChunk / kWidth / 2;  // Of indices, for a chunk.

#if HWY_TARGET == HWY_AVX3
  Words indices_[4][kWords];
#else
  StoredHalves indices_[4][kWords];
  WordArray<kWidth / 4> entry_;
#endif
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_SHARED_INL_H_
