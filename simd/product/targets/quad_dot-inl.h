// The Dot of a target that multiplies four codes by four of x, and adds them to 32 bits, at once.
//
// A target's file defines CodeTileOf, kStreamedRows and kFoldsScales; Dot<Coding>, with the members
// below; and TileDot<Coding>, which may be the same. Every sum is exact, whatever the codes.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_QUAD_DOT_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_QUAD_DOT_INL_H_

#include "simd/formats/coding.h"
#include "simd/product/tile-inl.h"
#include "simd/vec/short_dot-inl.h"

FUSENORM_BEGIN_TARGET

// Instruction has the members of UnsignedCodes, and Add(sum, codes, x's quads, which of them).
template <Coding kCoding, class Instruction>
struct QuadDot : Instruction {
  static constexpr bool kPaired = false;  // As in neon_i8mm-inl.h.
  static constexpr int kLowered = Instruction::kSigned && kCoding.most_code > 127 ? 128 : 0;

  // What a quad of codes becomes, and the reverse. A scale becomes a factor that keeps its low
  // byte.
  static HWY_INLINE Words Operand(Words codes) {
    return kLowered == 0 ? codes : hn::Xor(codes, hn::Set(du, kLowered * kEachByte));
  }
  static HWY_INLINE Ints Factor(Ints scale) { return scale; }

  // The codes of x are kept as this many parts, a byte each.
  static constexpr size_t kParts = 1;
  template <class Bytes>
  static HWY_INLINE Bytes Part(Bytes codes, size_t /*part*/) {
    return codes;
  }

  // What cancels the codes' offset, for a part of each run of x, whose codes have that sum. A run
  // of kSlab is any whole span, whose totals then begin with its start.
  static constexpr bool kStarts = kCoding.offset != kLowered;
  static constexpr size_t kRun = kCoding.scale_group != 0 ? kCoding.scale_group : kSlab;
  static HWY_INLINE int32_t Start(const int8_t* /*run*/, size_t /*part*/, int32_t sum) {
    return (kLowered - kCoding.offset) * sum;
  }

  // Adds one group of each row of x. operand(vector, quad) counts quads within the group.
  template <size_t kRows, size_t kWide, class Row, class Operands, class Factors>
  static HWY_INLINE void AddGroup(Ints (&totals)[kRows][kWide], const Row* x, size_t group,
                                  const Operands& operand, const Factors& factor) {
    constexpr size_t kGroupQuads = kCoding.group() / 4;
    constexpr bool kScaled = kCoding.scale_group != 0;
    // A stream's few sums would wait for themselves, over a whole slab.
    constexpr bool kApart = kScaled || (kWide == 1 && Row::kSpans * kChunk < Row::kDepth);
    Ints dots[kRows][kWide];
    ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      if constexpr (kScaled && kStarts) {
        dots[r][v] = hn::BitCast(di, x[r].starts[0][group].Spread());
      } else {
        dots[r][v] = kApart ? Instruction::template Constant<0>() : totals[r][v];
      }
    });
    FUSENORM_UNROLL
    for (size_t q = 0; q < kGroupQuads; ++q) {
      const auto codes = WordsFrom<kWide>([&](size_t v) FUSENORM_LAMBDA { return operand(v, q); });
      ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
        dots[r][v] = Instruction::Add(dots[r][v], codes[v], x[r].quads[0] + group * kGroupQuads, q);
      });
    }
    ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      if constexpr (kScaled) dots[r][v] = hn::Mul(dots[r][v], factor(v));
      totals[r][v] = kApart ? hn::Add(totals[r][v], dots[r][v]) : dots[r][v];
      if constexpr (kCoding.block != kChunk) KeepInOrder(totals[r][v]);
    });
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_QUAD_DOT_INL_H_
