// Rounds queries, keys and values to 16-bit integers, each row with a unit of its own.

#ifndef FUSENORM_SIMD_ATTENTION_SHORTS_INL_H_
#define FUSENORM_SIMD_ATTENTION_SHORTS_INL_H_

#include <algorithm>
#include <cmath>

#include "simd/attention/head_rows-inl.h"
#include "simd/attention/short_tile.h"
#include "simd/attention/softmax-inl.h"
#include "simd/vec/row_lanes-inl.h"

FUSENORM_BEGIN_TARGET

// A query's or a key's codes have this length at most, so that no score overflows.
inline constexpr float kLongestCodes = 46'000;
inline constexpr float kLargestCode = 32'767;
inline constexpr float kLargestValue = 8'191;
inline constexpr float kLargestWeight = kLargestCode;
// Of a key block, so that no sum of values overflows even if each weight is rounded up.
inline constexpr float kAllWeights = (1 << 18) - static_cast<float>(kKeyBlock);

inline constexpr float kUnfit = std::numeric_limits<float>::infinity();

// Adding 1.5 * 2^23 rounds to an integer, which the low bits then hold.
HWY_INLINE Words PairOfCodes(Floats a, Floats a_factor, Floats b, Floats b_factor) {
  const hn::Repartition<uint16_t, FloatTag> d;
  const Floats shifter = hn::Set(df, 0x1.8p23f);
  const auto upper = hn::ShiftLeft<16>(hn::BitCast(du, Fma(b, b_factor, shifter)));
  return hn::BitCast(du,
                     hn::OddEven(hn::BitCast(d, upper), hn::BitCast(d, Fma(a, a_factor, shifter))));
}

// Rows of whole chunks, which are taken together so that their roots and divisions are a vector's.
class WidenedRows {
 public:
  HWY_INLINE explicit WidenedRows(Strided<float> rows) : rows_(rows) {}

  // For a strip of queries or keys. A row that is not finite, or too small or large, has the length
  // kUnfit. A word's codes are a vector apart.
  HWY_INLINE void RoundToLength(float sign, uint32_t* words, float* units, float* lengths) const {
    for (size_t r = 0; r < kStripKeys; ++r) {
      Magnitudes lanes = hn::Zero(di);
      Chunk squares = MakeChunk([](size_t) FUSENORM_LAMBDA { return hn::Zero(df); });
      for (size_t col = 0; col < rows_.stride; col += kChunk) {
        const Chunk chunk = LoadChunk(rows_[r] + col);
        lanes = hn::Max(lanes, MagnitudesOf(chunk));
        squares = MakeChunk(
            [&](size_t k) FUSENORM_LAMBDA { return Fma(chunk.v[k], chunk.v[k], squares.v[k]); });
      }
      units[r] = Largest(lanes);
      lengths[r] = SumOfChunk(squares);
    }
    HWY_ALIGN float factors[kStripKeys];
    for (size_t r = 0; r < kStripKeys; r += kLanes) {
      const Floats largest = hn::Load(df, units + r), length = hn::Sqrt(hn::Load(df, lengths + r));
      const Floats unit = hn::Max(hn::Mul(length, hn::Set(df, 1 / kLongestCodes)),
                                  hn::Mul(largest, hn::Set(df, 1 / kLargestCode)));
      const auto fits = IsInRange(largest);
      hn::Store(hn::IfThenElseZero(fits, unit), df, units + r);
      hn::Store(hn::IfThenElseZero(fits, hn::Div(hn::Set(df, sign), unit)), df, factors + r);
      hn::Store(hn::IfThenElse(fits, length, UnfitUnlessZero(largest)), df, lengths + r);
    }
    for (size_t r = 0; r < kStripKeys; ++r) {
      const Floats factor = hn::Set(df, factors[r]);
      for (size_t col = 0; col < rows_.stride; col += 2 * kLanes, words += kLanes) {
        hn::Store(
            PairOfCodes(Widen(rows_[r] + col), factor, Widen(rows_[r] + col + kLanes), factor), du,
            words);
      }
    }
  }

  // For a strip of values, as [units of columns, stride, kShortUnit] words, each of two keys. A
  // row's `faint` is how many of its values are far below its largest, and not 0; or else kUnfit.
  HWY_INLINE void RoundToLargest(uint32_t* words, size_t stride, float* largest,
                                 float* faint) const {
    for (size_t r = 0; r < kStripKeys; ++r) {
      Magnitudes lanes = hn::Zero(di);
      for (size_t col = 0; col < rows_.stride; col += kChunk)
        lanes = hn::Max(lanes, MagnitudesOf(LoadChunk(rows_[r] + col)));
      largest[r] = Largest(lanes);
    }
    for (size_t r = 0; r < kStripKeys; ++r) {
      // Less 1 and with the sign flipped, 0 is the largest magnitude. The sum is unsigned, since
      // GCC takes it that NEON's signed ones never wrap.
      const auto flipped = [](Floats value) FUSENORM_LAMBDA {
        const Words flip = hn::Set(du, 0x7FFFFFFF);
        return hn::BitCast(di, hn::Add(hn::And(hn::BitCast(du, value), flip), flip));
      };
      const Ints limit = flipped(hn::Set(df, largest[r] / 32));
      Ints count = hn::Zero(di);
      for (size_t col = 0; col < rows_.stride; col += kChunk) {
        FUSENORM_UNROLL
        for (size_t i = 0; i < kChunk; i += kLanes) {
          const Ints magnitude = flipped(Widen(rows_[r] + col + i));
          count = hn::Sub(count, hn::VecFromMask(di, hn::Lt(magnitude, limit)));
        }
      }
      faint[r] = SumOfHalves(hn::ConvertTo(df, count));
    }
    HWY_ALIGN float factors[kStripKeys];
    for (size_t r = 0; r < kStripKeys; r += kLanes) {
      const Floats size = hn::Load(df, largest + r);
      const auto fits = IsInRange(size);
      hn::Store(hn::IfThenElseZero(fits, size), df, largest + r);
      hn::Store(hn::IfThenElseZero(fits, hn::Div(hn::Set(df, kLargestValue), size)), df,
                factors + r);
      hn::Store(hn::IfThenElse(fits, hn::Load(df, faint + r), UnfitUnlessZero(size)), df,
                faint + r);
    }
    for (size_t r = 0; r < kStripKeys; r += 2, words += kShortUnit) {
      const Floats first = hn::Set(df, factors[r]), second = hn::Set(df, factors[r + 1]);
      for (size_t col = 0; col < rows_.stride; col += kShortUnit) {
        FUSENORM_UNROLL
        for (size_t i = 0; i < kShortUnit; i += kLanes) {
          hn::Store(
              PairOfCodes(Widen(rows_[r] + col + i), first, Widen(rows_[r + 1] + col + i), second),
              du, words + col / kShortUnit * stride + i);
        }
      }
    }
  }

 private:
  static HWY_INLINE hn::Mask<FloatTag> IsInRange(Floats largest) {
    return hn::And(hn::Ge(largest, hn::Set(df, 0x1p-30f)), hn::Le(largest, hn::Set(df, 0x1p30f)));
  }
  static HWY_INLINE Floats UnfitUnlessZero(Floats largest) {
    return hn::IfThenZeroElse(hn::Eq(largest, hn::Zero(df)), hn::Set(df, kUnfit));
  }

  Strided<float> rows_;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_SHORTS_INL_H_
