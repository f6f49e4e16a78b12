// ggml's formats of 4 to 6 bits. Each is a quant block in which a value is
// scale * (code - kOffset) - minimum, with one scale and minimum for each kGroup values.
//
// They differ in where they keep a code's bits, which Low and High say: the low 4, and the rest.

#ifndef FUSENORM_SIMD_QUANT_LOW_BIT_H_
#define FUSENORM_SIMD_QUANT_LOW_BIT_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "simd/base/elements.h"

namespace fusenorm::simd {

struct BitPlace {
  size_t byte;
  unsigned shift;
};

struct QuantBlockQ4_0 {
  static constexpr fusenorm_type kType = FUSENORM_Q4_0;
  static constexpr int kBits = 4, kOffset = 8;
  static constexpr size_t kGroup = 32;
  static constexpr BitPlace Low(size_t i) { return {i % 16, i < 16 ? 0u : 4u}; }
  float Scale(size_t /*group*/) const { return ToFloat(scale); }
  static float Minimum(size_t /*group*/) { return 0; }

  F16 scale;
  uint8_t low[16];
};

struct QuantBlockQ5_0 {
  static constexpr fusenorm_type kType = FUSENORM_Q5_0;
  static constexpr int kBits = 5, kOffset = 16;
  static constexpr size_t kGroup = 32;
  static constexpr BitPlace Low(size_t i) { return QuantBlockQ4_0::Low(i); }
  static constexpr BitPlace High(size_t i) { return {i / 8, static_cast<unsigned>(i % 8)}; }
  float Scale(size_t /*group*/) const { return ToFloat(scale); }
  static float Minimum(size_t /*group*/) { return 0; }

  F16 scale;
  uint8_t high[4];
  uint8_t low[16];
};

// Of Q4_K and Q5_K: a unit for the scales and one for the minimums, and eight 6-bit multiples of
// each.
struct SixBitScales {
  // `kind` is 0 for a scale and 1 for a minimum. Groups 4 to 7 keep their top two bits in the bytes
  // of groups 0 to 3.
  unsigned Multiple(size_t kind, size_t group) const {
    const unsigned shared = bits[4 * kind + group % 4];
    return group < 4 ? shared & 63 : (bits[4 + group] >> 4 * kind & 15) | shared >> 6 << 4;
  }
  // Where the bits are still zero.
  void SetMultiple(size_t kind, size_t group, unsigned multiple) {
    bits[4 * kind + group % 4] |= group < 4 ? multiple : multiple >> 4 << 6;
    if (group >= 4) bits[4 + group] |= (multiple & 15) << 4 * kind;
  }
  float Scale(size_t group) const {
    return ToFloat(units[0]) * static_cast<float>(Multiple(0, group));
  }
  float Minimum(size_t group) const {
    return ToFloat(units[1]) * static_cast<float>(Multiple(1, group));
  }

  F16 units[2];
  uint8_t bits[12];
};

struct QuantBlockQ4_K : SixBitScales {
  static constexpr fusenorm_type kType = FUSENORM_Q4_K;
  static constexpr int kBits = 4, kOffset = 0;
  static constexpr size_t kGroup = 32;
  static constexpr BitPlace Low(size_t i) { return {i / 64 * 32 + i % 32, i % 64 < 32 ? 0u : 4u}; }

  uint8_t low[128];
};

struct QuantBlockQ5_K : SixBitScales {
  static constexpr fusenorm_type kType = FUSENORM_Q5_K;
  static constexpr int kBits = 5, kOffset = 0;
  static constexpr size_t kGroup = 32;
  static constexpr BitPlace Low(size_t i) { return QuantBlockQ4_K::Low(i); }
  static constexpr BitPlace High(size_t i) { return {i % 32, static_cast<unsigned>(i / 32)}; }

  uint8_t high[32];
  uint8_t low[128];
};

struct QuantBlockQ6_K {
  static constexpr fusenorm_type kType = FUSENORM_Q6_K;
  static constexpr int kBits = 6, kOffset = 32;
  static constexpr size_t kGroup = 16;
  static constexpr BitPlace Low(size_t i) {
    return {i / 128 * 64 + i % 64, i % 128 < 64 ? 0u : 4u};
  }
  static constexpr BitPlace High(size_t i) {
    return {i / 128 * 32 + i % 32, static_cast<unsigned>(i % 128 / 32 * 2)};
  }
  float Scale(size_t group) const { return ToFloat(unit) * static_cast<float>(multiples[group]); }
  static float Minimum(size_t /*group*/) { return 0; }

  uint8_t low[128];
  uint8_t high[64];
  int8_t multiples[16];
  F16 unit;
};

// The codes of values 32 * chunk on, a byte each. Eight neighbours have their bits in eight
// neighbouring bytes, but for Q5_0's high ones.
template <class Block>
void CodesOfChunk(const Block& quant_block, size_t chunk, uint8_t* codes) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const auto eight = [](const uint8_t* bytes, BitPlace place) {
    uint64_t word = 0;
    std::memcpy(&word, bytes + place.byte, sizeof(word));
    return word >> place.shift;
  };
  for (size_t i = 32 * chunk; i < 32 * chunk + 32; i += 8, codes += 8) {
    uint64_t word = eight(quant_block.low, Block::Low(i)) & 15 * kOnes;
    if constexpr (Block::kType == FUSENORM_Q5_0) {
      for (size_t b = 0; b < 8; ++b)
        word |= uint64_t{quant_block.high[i / 8] >> b & 1u} << (8 * b + 4);
    } else if constexpr (Block::kBits > 4) {
      word |= (eight(quant_block.high, Block::High(i)) & ((1 << (Block::kBits - 4)) - 1) * kOnes)
              << 4;
    }
    std::memcpy(codes, &word, sizeof(word));
  }
}

// Where the bits are still zero.
template <class Block>
void SetCode(Block& quant_block, size_t i, unsigned code) {
  quant_block.low[Block::Low(i).byte] |= (code & 15) << Block::Low(i).shift;
  if constexpr (Block::kBits > 4) {
    quant_block.high[Block::High(i).byte] |= code >> 4 << Block::High(i).shift;
  }
}

template <class Block>
void WidenLowBit(const void* quant_blocks, size_t count, float* to) {
  constexpr size_t kValues = InfoOf(Block::kType).values;
  static_assert(sizeof(Block) == InfoOf(Block::kType).bytes && alignof(Block) == 2);
  uint8_t codes[32];
  for (size_t first = 0; first < count; first += Block::kGroup) {
    const Block& from = static_cast<const Block*>(quant_blocks)[first / kValues];
    if (first % 32 == 0) CodesOfChunk(from, first % kValues / 32, codes);
    const size_t group = first % kValues / Block::kGroup;
    const float scale = from.Scale(group), minimum = from.Minimum(group);
    for (size_t i = first; i < first + Block::kGroup; ++i) {
      to[i] = scale * static_cast<float>(codes[i % 32] - Block::kOffset) - minimum;
    }
  }
}

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_QUANT_LOW_BIT_H_
