// The arithmetic of a product of quant blocks, which is the same for a few rows and for many.
//
// A span is the values that share a scale of x: a quant block of Q8_K or Q8_0. Over each span the
// codes, times their scales, are summed exactly, and so are the minimums. Each of those two sums
// then joins the result in one multiply-add, in order of depth.

#ifndef FUSENORM_SIMD_PRODUCT_CODE_SUMS_INL_H_
#define FUSENORM_SIMD_PRODUCT_CODE_SUMS_INL_H_

#include <algorithm>
#include <bit>
#include <numeric>

#include "simd/product/tile-inl.h"
#include "simd/quant/q8_0.h"
#include "simd/quant/q8_k.h"

#if defined(FUSENORM_VNNI)
#include "simd/product/targets/avx512_vnni-inl.h"
#elif defined(FUSENORM_AVX_VNNI)
#include "simd/product/targets/avx_vnni-inl.h"
#elif defined(FUSENORM_I8MM)
#include "simd/product/targets/neon_i8mm-inl.h"
#elif defined(FUSENORM_DOTPROD)
#include "simd/product/targets/neon_dotprod-inl.h"
#elif HWY_TARGET == HWY_AVX2
#include "simd/product/targets/avx2-inl.h"
#else
#include "simd/product/targets/portable-inl.h"
#endif

FUSENORM_BEGIN_TARGET

// What a decoder reads for each chunk that it gives.
template <class Format>
inline constexpr size_t kChunkBytes = DivCeil(kLanes* kChunk* InfoOf(Format::kType).bytes,
                                              Format::kCoding.block);

template <size_t kSpan>
using BlockOfSpan = std::conditional_t<kSpan == kChunk, QuantBlockQ8_0, QuantBlockQ8_K>;

// A word of x for every lane, or four words that repeat across the lanes.
template <size_t kAbreast>
struct Cell {
  uint32_t at[kAbreast];

  HWY_INLINE Words Spread() const {
    return kAbreast == 1 ? hn::Set(du, at[0]) : hn::LoadDup128(du, at);
  }
};

// A part of one row of x: a slab, for lanes that are all at one depth, or else four spans abreast.
template <Coding kCoding, size_t kSpan, size_t kAbreast>
struct CodeRow {
  static constexpr size_t kDepth = kAbreast == 1 ? kSlab : kSpan;
  static constexpr size_t kSpans = kDepth / kSpan;
  static constexpr size_t kRun = std::min(Dot<kCoding>::kRun, kSpan);
  static constexpr bool kOneRun = Dot<kCoding>::kRun == kSlab;
  // A sum of one chunk is under 2^22. Started from the bits of 1.5 * 2^23, it is a float after one
  // subtraction, which more of a core's units take than take a conversion.
  static constexpr int32_t kBias = kOneRun && kSpan == kChunk ? 0x4B400000 : 0;
  static constexpr bool kMinimums = kCoding.minimum_group != 0;
  // Values that a pair of minimums covers, and pairs that a span meets.
  static constexpr size_t kPairValues = kMinimums ? 2 * kCoding.minimum_group : kSlab;
  static constexpr size_t kSpanPairs = DivCeil(kSpan, kPairValues);
  // NEON multiplies bytes four times as fast as pairs. So each two pairs of sums become a quad of
  // their low seven bits, and a quad of the rest.
  static constexpr bool kSumsInBytes = Dot<kCoding>::kSigned && kSpanPairs % 4 == 0;

  Cell<kAbreast> quads[Dot<kCoding>::kParts][kDepth / 4];
  Cell<kAbreast> scales[kSpans];
  Cell<kAbreast> starts[Dot<kCoding>::kParts][Dot<kCoding>::kStarts ? kDepth / kRun : 1];
  // What each minimum of a pair multiplies: the sum of its codes, as far as they are in the span.
  Cell<kAbreast> sums[kMinimums ? kSpans : 1][kSpanPairs];
};

template <size_t kCount>
HWY_INLINE int32_t SumOfCodes(const int8_t* codes) {
#if FUSENORM_SCALAR
  return std::accumulate(codes, codes + kCount, 0);
#else
  const hn::CappedTag<uint8_t, kCount> d;
  const hn::Repartition<uint64_t, decltype(d)> d64;
  auto raised = hn::Zero(d64);
  FUSENORM_UNROLL
  for (size_t i = 0; i < kCount; i += hn::MaxLanes(d)) {
    const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(codes + i));
    raised = hn::Add(raised, hn::SumsOf8(hn::Xor(bytes, hn::Set(d, 128))));
  }
  return static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(d64, raised)) - 128 * kCount);
#endif
}

template <size_t kCount>
HWY_INLINE int32_t SumFrom(const QuantBlockQ8_0& from, size_t first) {
  return SumOfCodes<kCount>(from.codes + first);
}
template <size_t kCount>
HWY_INLINE int32_t SumFrom(const QuantBlockQ8_K& from, size_t first) {
  return std::accumulate(from.sums + first / 16, from.sums + (first + kCount) / 16, 0);
}

HWY_INLINE float ScaleOf(const QuantBlockQ8_0& from) {
  const F16 half{from.scale};
  return hn::GetLane(Widen(hn::CappedTag<float, 1>(), &half));
}
HWY_INLINE float ScaleOf(const QuantBlockQ8_K& from) { return from.scale; }

template <Coding kCoding, size_t kSpan, size_t kAbreast>
void PrepareCodes(const void* values, size_t count, std::byte* to) {
  using Row = CodeRow<kCoding, kSpan, kAbreast>;
  constexpr size_t kParts = Dot<kCoding>::kParts, kRun = Row::kRun,
                   kMinimumGroup = kCoding.minimum_group;
  const auto* blocks = static_cast<const BlockOfSpan<kSpan>*>(values);
  const size_t spans = count / kSpan;
  Row& row = *reinterpret_cast<Row*>(to);
#if !FUSENORM_SCALAR
  for (size_t i = 0; kAbreast == 4 && i < kSpan; i += 16) {
    const hn::Full128<uint32_t> d;
    hn::Vec<decltype(d)> quads[4];
    FUSENORM_UNROLL
    for (size_t b = 0; b < 4; ++b) {
      quads[b] = hn::BitCast(
          d, hn::LoadU(hn::Full128<int8_t>(), blocks[std::min(b, spans - 1)].codes + i));
    }
    TransposeFours(quads);
    ForEachSum<kParts, 4>([&](size_t part, size_t q) FUSENORM_LAMBDA {
      const auto codes = Dot<kCoding>::Part(hn::BitCast(hn::Full128<int8_t>(), quads[q]), part);
      hn::StoreU(hn::BitCast(d, codes), d, row.quads[part][i / 4 + q].at);
    });
  }
#endif
  // Lanes past the row's end repeat its last span.
  for (size_t b = 0; b < std::max(spans, kAbreast); ++b) {
    const auto& from = blocks[std::min(b, spans - 1)];
    const size_t lane = b % kAbreast, span = b / kAbreast, first = span * kSpan;
    if constexpr (kAbreast == 1) {
      const hn::CappedTag<int8_t, kSpan> d;
      constexpr size_t kAtOnce = hn::MaxLanes(d);
      ForEachSum<kParts, kSpan / kAtOnce>([&](size_t part, size_t i) FUSENORM_LAMBDA {
        hn::StoreU(Dot<kCoding>::Part(hn::LoadU(d, from.codes + i * kAtOnce), part), d,
                   reinterpret_cast<int8_t*>(row.quads[part]) + first + i * kAtOnce);
      });
    }
    row.scales[span].at[lane] = std::bit_cast<uint32_t>(ScaleOf(from));
    if constexpr (Dot<kCoding>::kStarts) {
      ForEachSum<kParts, kSpan / kRun>([&](size_t part, size_t i) FUSENORM_LAMBDA {
        row.starts[part][first / kRun + i].at[lane] =
            Row::kBias +
            Dot<kCoding>::Start(from.codes + i * kRun, part, SumFrom<kRun>(from, i * kRun));
      });
    }
    if constexpr (Row::kMinimums) {
      uint32_t pairs[Row::kSpanPairs] = {};
      FUSENORM_UNROLL
      for (size_t i = 0; i < kSpan; i += kMinimumGroup) {
        const uint32_t sum = static_cast<uint16_t>(SumFrom<kMinimumGroup>(from, i));
        pairs[i / Row::kPairValues] |= sum << (first + i) / kMinimumGroup % 2 * 16;
      }
      for (size_t i = 0; Row::kSumsInBytes && i < Row::kSpanPairs; i += 2) {
        const uint32_t even = pairs[i], odd = pairs[i + 1];
        pairs[i] = (even & 0x007F007F) | (odd & 0x007F007F) << 8;
        pairs[i + 1] = (even >> 7 & 0x00FF00FF) | (odd >> 7 & 0x00FF00FF) << 8;
      }
      for (size_t i = 0; i < Row::kSpanPairs; ++i) row.sums[span][i].at[lane] = pairs[i];
    }
  }
}

template <Coding kCoding, size_t kSpan, size_t kAbreast,
          class Row = CodeRow<kCoding, kSpan, kAbreast>>
inline constexpr Preparer kCodePreparer = {PrepareCodes<kCoding, kSpan, kAbreast>,
                                           Row::kDepth* kAbreast, sizeof(Row)};

// The integer sums of one span, for kRows of x and kWide vectors of outputs.
template <Coding kCoding, size_t kSpan, size_t kAbreast, size_t kRows, size_t kWide,
          class Adder = Dot<kCoding>>
class SpanSums {
  static constexpr size_t kHeldRows = Adder::kPaired ? RoundUp(kRows, 2) : kRows;

 public:
  using Row = CodeRow<kCoding, kSpan, kAbreast>;

  HWY_INLINE SpanSums(const Row* x, size_t span) : x_(x), span_(span) {
    constexpr bool kStarts = Row::kOneRun && Adder::kStarts;
    ForEachSum<kHeldRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      if constexpr (kStarts) {
        totals_[r][v] = hn::BitCast(di, x[std::min(r, kRows - 1)].starts[0][span].Spread());
      } else {
        totals_[r][v] = Adder::template Constant<Row::kBias>();
      }
    });
    if constexpr (kStarts) ExchangePairs();
  }

  // A chunk of the span, from operand(vector, quad) and factor(vector, half).
  template <class Operands, class Factors>
  HWY_INLINE void AddChunk(size_t chunk, const Operands& operand, const Factors& factor) {
    constexpr size_t kGroups = kChunk / kCoding.group();
    FUSENORM_UNROLL
    for (size_t half = 0; half < kGroups; ++half) {
      Adder::template AddGroup<kRows>(
          totals_, x_, (span_ * (kSpan / kChunk) + chunk) * kGroups + half,
          [&](size_t v, size_t q) FUSENORM_LAMBDA { return operand(v, half * kQuads / 2 + q); },
          [&](size_t v) FUSENORM_LAMBDA { return factor(v, half); });
    }
  }

  // Each of these calls add(row, vector, a, b), with the factors of a multiply-add.
  template <class Units, class Add>
  HWY_INLINE void TakeCodes(const Units& unit, const Add& add) {
    ExchangePairs();
    ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      const Floats total = Row::kBias == 0 ? hn::ConvertTo(df, totals_[r][v])
                                           : hn::Sub(hn::BitCast(df, totals_[r][v]),
                                                     hn::BitCast(df, hn::Set(di, Row::kBias)));
      add(r, v, total, Scaled(unit(v), r));
    });
  }

  // minimums(vector, pair) counts pairs from the span's first.
  template <class Units, class Minimums, class Add>
  HWY_INLINE void TakeMinimums(const Units& unit, const Minimums& minimums, const Add& add) const {
    Ints totals[kRows][kWide];
    SumMinimums(totals, minimums);
    ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      add(r, v, hn::ConvertTo(df, totals[r][v]), Scaled(hn::Neg(unit(v)), r));
    });
  }

 private:
  HWY_INLINE void ExchangePairs() {
    if constexpr (Adder::kPaired) {
      ForEachSum<kHeldRows / 2, kWide>([&](size_t pair, size_t v) FUSENORM_LAMBDA {
        Adder::Exchange(totals_[2 * pair][v], totals_[2 * pair + 1][v]);
      });
    }
  }

  template <class Minimums>
  HWY_INLINE void SumMinimums(Ints (&totals)[kRows][kWide], const Minimums& minimums) const {
    if constexpr (Row::kSumsInBytes) {
      FUSENORM_UNROLL
      for (size_t v = 0; v < kWide; ++v) {
        const auto quads = WordsFrom<Row::kSpanPairs / 2>([&](size_t i) FUSENORM_LAMBDA {
          return hn::Or(minimums(v, 2 * i), Up(minimums(v, 2 * i + 1), 8));
        });
        ForEachSum<2, kRows>([&](size_t low, size_t r) FUSENORM_LAMBDA {
          Ints& total = totals[r][v];
          total = low != 0 ? hn::ShiftLeft<7>(total) : Adder::template Constant<0>();
          FUSENORM_UNROLL
          for (size_t i = 0; i < Row::kSpanPairs / 2; ++i)
            total = Adder::Add(total, quads[i], x_[r].sums[span_], 2 * i + 1 - low);
        });
      }
    } else {
      FUSENORM_UNROLL
      for (size_t pair = 0; pair < Row::kSpanPairs; ++pair) {
        ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          totals[r][v] = AddPairs(pair == 0 ? hn::Zero(di) : totals[r][v], minimums(v, pair),
                                  x_[r].sums[span_][pair].Spread());
          KeepInOrder(totals[r][v]);
        });
      }
    }
  }

  HWY_INLINE Floats Scaled(Floats unit, size_t row) const {
    return Adder::Scaled(unit, x_[row].scales[span_]);
  }

  const Row* x_;
  size_t span_;  // Within the slab.
  Ints totals_[kHeldRows][kWide];
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_CODE_SUMS_INL_H_
