// How weights of 4 to 6 bits are packed, in the bytes that they had: for each quant block of a
// panel's rows, their codes as planes of bits, then their scales. A row is a lane in each.

#ifndef FUSENORM_SIMD_MATMUL_LOW_BIT_LAYOUT_INL_H_
#define FUSENORM_SIMD_MATMUL_LOW_BIT_LAYOUT_INL_H_

#include <cstring>

#include "simd/matmul/matmul.h"
#include "simd/quant/low_bit.h"
#include "simd/vec/int8_dot-inl.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET

// A chunk of each row's codes. A lane's byte b holds bits of value 4 * dot + b, for several dots.
template <int kBits>
struct CodePlanes {
  static constexpr size_t kHighBits = kBits - 4;

  template <size_t kDot>
  HWY_INLINE Ints Load(size_t col) const {
    const auto shifted = [&]<int kRight>(size_t word) FUSENORM_LAMBDA {
      const auto bits = hn::LoadU(du, words[word] + col);
      if constexpr (kRight < 0) return hn::ShiftLeft<-kRight>(bits);
      if constexpr (kRight > 0) return hn::ShiftRight<kRight>(bits);
      return bits;
    };
    auto codes =
        hn::And(shifted.template operator()<kDot % 2 * 4>(kDot / 2), hn::Set(du, 0x0F0F0F0F));
    if constexpr (kHighBits > 0) {
      constexpr int kAt = kDot * kHighBits % 8;
      const auto high = shifted.template operator()<kAt - 4>(4 + kDot * kHighBits / 8);
      codes = hn::OrAnd(codes, high, hn::Set(du, 0x10101010 * ((1 << kHighBits) - 1)));
    }
    return hn::BitCast(di, codes);
  }

  // Each takes or gives a chunk of one row's codes, a byte each.
  HWY_INLINE void Put(size_t col, const uint8_t* codes) {
    uint32_t packed[kBits] = {};
    FUSENORM_UNROLL
    for (size_t dot = 0; dot < kChunk / 4; ++dot) {
      uint32_t four = 0;
      std::memcpy(&four, codes + 4 * dot, sizeof(four));
      packed[dot / 2] |= (four & 0x0F0F0F0F) << dot % 2 * 4;
      if constexpr (kHighBits > 0) {
        packed[4 + dot * kHighBits / 8] |= (four >> 4 & 0x03030303) << dot * kHighBits % 8;
      }
    }
    FUSENORM_UNROLL
    for (size_t word = 0; word < kBits; ++word) words[word][col] = packed[word];
  }

  HWY_INLINE void Get(size_t col, uint8_t* codes) const {
    FUSENORM_UNROLL
    for (size_t dot = 0; dot < kChunk / 4; ++dot) {
      uint32_t four = words[dot / 2][col] >> dot % 2 * 4 & 0x0F0F0F0F;
      if constexpr (kHighBits > 0) {
        const uint32_t high = words[4 + dot * kHighBits / 8][col] >> dot * kHighBits % 8;
        four |= (high & 0x01010101 * ((1 << kHighBits) - 1)) << 4;
      }
      std::memcpy(codes + 4 * dot, &four, sizeof(four));
    }
  }

  uint32_t words[kBits][kPanelCols];
};

// Each of these has one quant block's scales for each of a panel's rows.

struct OneScale {
  static constexpr bool kMinimums = false;
  HWY_INLINE Floats Scale(size_t /*group*/, size_t col) const { return Widen(scales + col); }
  template <class Block>
  void Put(size_t col, const Block& from) {
    scales[col] = from.scale;
  }
  template <class Block>
  void Get(size_t col, Block& to) const {
    to.scale = scales[col];
  }

  F16 scales[kPanelCols];
};

struct ScalesAndMinimums {
  static constexpr bool kMinimums = true;
  HWY_INLINE Floats Scale(size_t group, size_t col) const { return Load(0, group, col); }
  HWY_INLINE Floats Minimum(size_t group, size_t col) const { return Load(1, group, col); }

  void Put(size_t col, const SixBitScales& from) {
    high[col] = 0;
    for (size_t kind = 0; kind < 2; ++kind) {
      units[kind][col] = from.units[kind];
      low[kind][col] = 0;
      for (size_t group = 0; group < 8; ++group) {
        low[kind][col] |= (from.Multiple(kind, group) & 15) << 4 * group;
        high[col] |= from.Multiple(kind, group) >> 4 << (4 * group + 2 * kind);
      }
    }
  }

  void Get(size_t col, SixBitScales& to) const {
    for (size_t kind = 0; kind < 2; ++kind) {
      to.units[kind] = units[kind][col];
      for (size_t group = 0; group < 8; ++group) {
        to.SetMultiple(
            kind, group,
            (low[kind][col] >> 4 * group & 15) | (high[col] >> (4 * group + 2 * kind) & 3) << 4);
      }
    }
  }

  HWY_INLINE Floats Load(size_t kind, size_t group, size_t col) const {
    const auto shift = static_cast<int>(4 * group);
    const auto four =
        hn::And(hn::ShiftRightSame(hn::LoadU(du, low[kind] + col), shift), hn::Set(du, 15));
    const auto both = hn::ShiftRightSame(hn::LoadU(du, high + col), shift);
    const auto two = kind == 0 ? hn::ShiftLeft<4>(both) : hn::ShiftLeft<2>(both);
    const auto multiples = hn::BitCast(di, hn::OrAnd(four, two, hn::Set(du, 48)));
    return hn::Mul(hn::ConvertTo(df, multiples), Widen(units[kind] + col));
  }

  uint32_t low[2][kPanelCols];  // A nibble for each group.
  uint32_t high[kPanelCols];    // Likewise, of the scale's two bits and the minimum's.
  F16 units[2][kPanelCols];
};

struct ByteScales {
  static constexpr bool kMinimums = false;
  HWY_INLINE Floats Scale(size_t group, size_t col) const {
    const auto bytes = hn::LoadU(hn::Rebind<int8_t, FloatTag>(), multiples[group] + col);
    return hn::Mul(hn::ConvertTo(df, hn::PromoteTo(di, bytes)), Widen(units + col));
  }
  void Put(size_t col, const QuantBlockQ6_K& from) {
    units[col] = from.unit;
    for (size_t group = 0; group < 16; ++group) multiples[group][col] = from.multiples[group];
  }
  void Get(size_t col, QuantBlockQ6_K& to) const {
    to.unit = units[col];
    for (size_t group = 0; group < 16; ++group) to.multiples[group] = multiples[group][col];
  }

  int8_t multiples[16][kPanelCols];
  F16 units[kPanelCols];
};

// One quant block of each of a panel's rows.
template <class QuantBlock, class Scales>
struct LowBitStep {
  using Block = QuantBlock;
  static constexpr size_t kValues = InfoOf(Block::kType).values;
  static constexpr size_t kChunks = kValues / kChunk;

  static LowBitStep* At(const PackedMatrix& matrix, size_t row, size_t input) {
    static_assert(sizeof(LowBitStep) == kPanelCols * sizeof(Block));
    return reinterpret_cast<LowBitStep*>(matrix.data) +
           (row / kPanelCols * matrix.inputs + input) / kValues;
  }

  static void Pack(const PackedMatrix& matrix, size_t row, Range inputs, const void* values) {
    LowBitStep* step = At(matrix, row, inputs.begin);
    for (size_t b = 0; b < inputs.size() / kValues; ++b, ++step) {
      const Block& from = static_cast<const Block*>(values)[b];
      step->scales.Put(row % kPanelCols, from);
      for (size_t chunk = 0; chunk < kChunks; ++chunk) {
        uint8_t codes[kChunk];
        CodesOfChunk(from, chunk, codes);
        step->planes[chunk].Put(row % kPanelCols, codes);
      }
    }
  }

  static void Unpack(const PackedMatrix& matrix, size_t row, Range inputs, void* values) {
    const LowBitStep* step = At(matrix, row, inputs.begin);
    for (size_t b = 0; b < inputs.size() / kValues; ++b, ++step) {
      Block to{};
      step->scales.Get(row % kPanelCols, to);
      for (size_t chunk = 0; chunk < kChunks; ++chunk) {
        uint8_t codes[kChunk];
        step->planes[chunk].Get(row % kPanelCols, codes);
        for (size_t i = 0; i < kChunk; ++i) SetCode(to, chunk * kChunk + i, codes[i]);
      }
      static_cast<Block*>(values)[b] = to;
    }
  }

  CodePlanes<Block::kBits> planes[kChunks];
  Scales scales;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_MATMUL_LOW_BIT_LAYOUT_INL_H_
