// The dot product of codes with NEON's i8mm, which takes two rows of x by two outputs, at twice
// dotprod's rate. A few rows take dotprod's streams.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_NEON_I8MM_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_NEON_I8MM_INL_H_

#include <algorithm>

#include "simd/product/targets/sdot-inl.h"
#include "simd/vec/byte_matrix-inl.h"

FUSENORM_BEGIN_TARGET

constexpr CodeTile CodeTileOf(const Coding& /*coding*/, size_t span) {
  return {4, span == kChunk ? 1u : 4u, span == kChunk};
}

// Of each two rows, the first one's sums are both rows' with a vector's first two outputs, and the
// second one's are those with its last two. Of each two quads, likewise, the first has both quads
// of the first two outputs.
template <Coding kCoding>
struct TileDot : Dot<kCoding> {
  static constexpr bool kPaired = true;

  // From sums by row to those, or back.
  static HWY_INLINE void Exchange(Ints& first, Ints& second) {
    const Ints lower = Halves(first, second, 0);
    second = Halves(first, second, 1);
    first = lower;
  }

  template <size_t kRows, size_t kEvenRows, size_t kWide, class Row, class Operands, class Factors>
  static HWY_INLINE void AddGroup(Ints (&totals)[kEvenRows][kWide], const Row* x, size_t group,
                                  const Operands& operand, const Factors& factor) {
    static_assert(kCoding.scale_group == 0 || !Dot<kCoding>::kStarts);
    constexpr size_t kEights = kCoding.group() / 8, kPairs = kEvenRows / 2;
    constexpr bool kScaled = kCoding.scale_group != 0;
    Words rows[kPairs][kEights];
    ForEachSum<kPairs, kEights>([&](size_t pair, size_t i) FUSENORM_LAMBDA {
      const auto sixteen = [&](size_t r) FUSENORM_LAMBDA {
        return hn::LoadU(du,
                         x[std::min(r, kRows - 1)].quads[0][2 * (group * kEights + i - i % 2)].at);
      };
      rows[pair][i] = Halves(sixteen(2 * pair), sixteen(2 * pair + 1), i % 2);
    });
    ForEachSum<kWide, 2>([&](size_t v, size_t upper) FUSENORM_LAMBDA {
      Ints dots[kPairs];
      ForEachSum<kEights, kPairs>([&](size_t i, size_t pair) FUSENORM_LAMBDA {
        if (i == 0) dots[pair] = kScaled ? Sdot::Constant<0>() : totals[2 * pair + upper][v];
        dots[pair] = AddByteMatrices(dots[pair], rows[pair][i], operand(v, 2 * i + upper));
      });
      FUSENORM_UNROLL
      for (size_t pair = 0; pair < kPairs; ++pair) {
        Ints& total = totals[2 * pair + upper][v];
        total = kScaled ? hn::Add(total, hn::Mul(dots[pair], Halves(factor(v), factor(v), upper)))
                        : dots[pair];
      }
    });
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_NEON_I8MM_INL_H_
