// A stat block's moments, summed in 32 logical lanes and reduced in one fixed tree, so that every
// target and every element type gives the same bits.

#ifndef FUSENORM_SIMD_STATS_STAT_BLOCK_INL_H_
#define FUSENORM_SIMD_STATS_STAT_BLOCK_INL_H_

#include <algorithm>
#include <array>
#include <bit>

#include "simd/stats/welford.h"
#include "simd/vec/pair-inl.h"
#include "simd/vec/schedule-inl.h"

FUSENORM_BEGIN_TARGET

// The tree adds lane i + 16 to lane i, then i + 8, i + 4, i + 2 and i + 1.
struct LaneSums {
  Pair pairs[kPairs];
};

template <size_t kCount = kPairs>
HWY_INLINE Pair FoldToPair(LaneSums lanes) {
  if constexpr (kCount == 1) {
    return lanes.pairs[0];
  } else {
    FUSENORM_UNROLL
    for (size_t i = 0; i < kCount / 2; ++i) {
      lanes.pairs[i] = Plus(lanes.pairs[i], lanes.pairs[i + kCount / 2]);
    }
    return FoldToPair<kCount / 2>(lanes);
  }
}

#if FUSENORM_SCALAR

template <bool kEvenOdd>
HWY_INLINE float Total(const LaneSums& lanes) {
  const Pair pair = FoldToPair(lanes);
  return hn::GetLane(hn::Add(pair.a, pair.b));
}

template <bool kEvenOdd>
HWY_INLINE Sums Totals(const LaneSums& d, const LaneSums& d2) {
  return {Total<kEvenOdd>(d), Total<kEvenOdd>(d2)};
}

#else

inline constexpr hn::Full128<float> d4;
using Quad = hn::Vec<hn::Full128<float>>;

template <class V>
HWY_INLINE Quad HalveToQuad(V v) {
  using D = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(D()) == 4) {
    return v;
  } else {
    return HalveToQuad(hn::Add(hn::LowerHalf(hn::Half<D>(), v), hn::UpperHalf(hn::Half<D>(), v)));
  }
}

template <bool kEvenOdd>
HWY_INLINE Quad FoldToQuad(const LaneSums& lanes) {
  const Pair pair = FoldToPair(lanes);
  if constexpr (!kEvenOdd) return HalveToQuad(hn::Add(pair.a, pair.b));
  const Quad even = HalveToQuad(pair.a);
  const Quad odd = HalveToQuad(pair.b);
  return hn::Add(hn::InterleaveLower(d4, even, odd), hn::InterleaveUpper(d4, even, odd));
}

template <bool kEvenOdd>
HWY_INLINE float Total(const LaneSums& lanes) {
  const Quad quad = FoldToQuad<kEvenOdd>(lanes);
  const Quad halved = hn::Add(quad, hn::Shuffle1032(quad));
  return hn::GetLane(hn::Add(halved, hn::Shuffle2301(halved)));
}

// Two totals that share their last additions.
template <bool kEvenOdd>
HWY_INLINE Sums Totals(const LaneSums& d, const LaneSums& d2) {
  const Quad a = FoldToQuad<kEvenOdd>(d);
  const Quad b = FoldToQuad<kEvenOdd>(d2);
  const Quad halved = hn::Add(hn::InterleaveLower(d4, a, b), hn::InterleaveUpper(d4, a, b));
  const Quad totals = hn::Add(halved, hn::Shuffle1032(halved));
  const hn::Full128<double> d64;
  const auto wide = hn::PromoteTo(d64, hn::LowerHalf(totals));
  return {hn::GetLane(wide), hn::GetLane(hn::Shuffle01(wide))};
}

#endif  // FUSENORM_SCALAR

// Loaded from offset t, a chunk of weights that keeps the last t elements.
template <class T>
inline constexpr auto kKeepLast = [] {
  std::array<T, 2 * kChunk> weights{};
  for (size_t i = kChunk; i < weights.size(); ++i) {
    if constexpr (std::is_same_v<T, float>) {
      weights[i] = 1;
    } else {
      weights[i].bits = std::is_same_v<T, Bf16> ? 0x3F80 : 0x3C00;
    }
  }
  return weights;
}();

// Whether a pair of a row's last chunk has any of the row's last `ragged` elements, which are not
// 0.
HWY_INLINE bool IsInRaggedEnd(size_t pair, size_t ragged) {
  return pair == kPairs - 1 || (pair + 1) * kPairLanes + ragged > kChunk;
}

// Sums one run of T about a pivot. Without kSubtract the pivot must be 0.
template <class T, bool kCentred, bool kSubtract>
class Accumulator {
 public:
  HWY_INLINE explicit Accumulator(float pivot) : pivot_(hn::Set(df, pivot)) {}

  // Starts a run with its first chunk, which saves adding to zeros.
  HWY_INLINE void Start(size_t pair, Pair s) {
    const Pair d = Deviation(s);
    d_.pairs[pair] = d;
    d2_.pairs[pair] = {hn::Mul(d.a, d.a), hn::Mul(d.b, d.b)};
  }

  HWY_INLINE void Add(size_t pair, Pair s) { AddDeviation(pair, Deviation(s)); }

  // A ragged end is read as the stat block's last whole chunk, of which `count` elements are new.
  HWY_INLINE void AddLast(const T* chunk, size_t count) {
    FUSENORM_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      if (!IsInRaggedEnd(pair, count)) continue;
      const Pair d = Deviation(Codec<T>::Load(chunk + pair * kPairLanes));
      const Pair keep = Codec<T>::Load(kKeepLast<T>.data() + count + pair * kPairLanes);
      AddDeviation(pair, {hn::Mul(d.a, keep.a), hn::Mul(d.b, keep.b)});
    }
  }

  HWY_INLINE void Finish(Sums& sums) const {
    if constexpr (kCentred) {
      const Sums run = Totals<Codec<T>::kEvenOdd>(d_, d2_);
      sums = {sums.d + run.d, sums.d2 + run.d2};
    } else {
      sums.d2 += Total<Codec<T>::kEvenOdd>(d2_);
    }
  }

 private:
  HWY_INLINE Pair Deviation(Pair s) const {
    if constexpr (kSubtract) return {hn::Sub(s.a, pivot_), hn::Sub(s.b, pivot_)};
    return s;
  }

  HWY_INLINE void AddDeviation(size_t pair, Pair d) {
    if constexpr (kCentred) d_.pairs[pair] = Plus(d_.pairs[pair], d);
    d2_.pairs[pair] = {Fma(d.a, d.a, d2_.pairs[pair].a), Fma(d.b, d.b, d2_.pairs[pair].b)};
  }

  Floats pivot_;
  LaneSums d_;
  LaneSums d2_;
};

// A source of s is called with an element's index, and returns the pair that starts there.
template <class T>
struct PlainSource {
  const T* s;
  HWY_INLINE Pair operator()(size_t i) const { return Codec<T>::Load(s + i); }
};

// The pivot is the mean of the stat block's first chunk, which is exact for a constant stat block.
// If that is small beside the chunk's spread, 0 does as well, and saves the subtraction.
template <class T, class Source>
HWY_INLINE float PivotOf(const Source& source) {
  Accumulator<T, true, false> chunk(0);
  FUSENORM_UNROLL
  for (size_t pair = 0; pair < kPairs; ++pair) chunk.Start(pair, source(pair * kPairLanes));
  Sums sums{-0.0, -0.0};
  chunk.Finish(sums);
  if (sums.d * sums.d < kChunk / 4.0 * sums.d2) return 0;
  return static_cast<float>(sums.d * (1.0 / kChunk)) +
         0.0f;  // Never -0, which is not 0 to subtract.
}

// As kRuns, for a stat block that is known to be one run.
inline constexpr size_t kOnlyRun = 0;

// Sums a stat block of at least one chunk. `last` holds its last kChunk elements, if `count` is
// ragged. before(i) and after(i) are called around the reading of the whole chunk at i. With kRuns
// of 2, runs are summed side by side, and those are not called in order.
template <class T, bool kCentred, bool kSubtract, size_t kRuns = 1, class Source, class Before,
          class After>
HWY_INLINE Sums SumStatBlock(const Source& source, const T* last, size_t count, float pivot,
                             const Before& before, const After& after) {
  const size_t ragged = count % kChunk;
  const size_t whole = count - ragged;
  Sums sums{-0.0, -0.0};
  Accumulator<T, kCentred, kSubtract> run(pivot);
  size_t i = 0;
  if constexpr (kRuns == 2) {
    constexpr size_t kLength = kRun<kCentred>;
    Accumulator<T, kCentred, kSubtract> next(pivot);
    const auto turn = [&]<bool kFirst>(auto& accumulator, size_t at) FUSENORM_LAMBDA {
      before(at);
      FUSENORM_UNROLL
      for (size_t pair = 0; pair < kPairs; ++pair) {
        const Pair s = source(at + pair * kPairLanes);
        kFirst ? accumulator.Start(pair, s) : accumulator.Add(pair, s);
      }
      after(at);
    };
    // The run that takes in a ragged end is left to the loop below.
    for (; i + 2 * kLength + (ragged != 0) <= whole; i += 2 * kLength) {
      turn.template operator()<true>(run, i);
      turn.template operator()<true>(next, i + kLength);
      for (size_t at = i + kChunk; at < i + kLength; at += kChunk) {
        turn.template operator()<false>(run, at);
        turn.template operator()<false>(next, at + kLength);
      }
      run.Finish(sums);
      next.Finish(sums);
    }
    if (i == whole) return sums;
  }
  do {
    const size_t end = kRuns == kOnlyRun ? whole : std::min(i + kRun<kCentred>, whole);
    before(i);
    FUSENORM_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) run.Start(pair, source(i + pair * kPairLanes));
    after(i);
    for (i += kChunk; i < end; i += kChunk) {
      before(i);
      FUSENORM_UNROLL
      for (size_t pair = 0; pair < kPairs; ++pair) run.Add(pair, source(i + pair * kPairLanes));
      after(i);
    }
    if (HWY_UNLIKELY(ragged != 0) && i == whole) run.AddLast(last, ragged);
    run.Finish(sums);
  } while (kRuns != kOnlyRun && i < whole);
  return sums;
}

// Calls run<kSubtract>(). Subtracting 0 changes no bits, so a loop that leaves it out is optional.
template <bool kCentred, bool kWorthALoop, class Run>
HWY_INLINE auto SubtractingUnless(bool zero, const Run& run) {
  if constexpr (kCentred && kWorthALoop) {
    if (HWY_LIKELY(zero)) return run.template operator()<false>();
  }
  return run.template operator()<kCentred>();
}

struct NothingAlongside {
  HWY_INLINE void operator()(size_t /*i*/) const {}
};

template <bool kCentred, size_t kRuns = 1, class T>
HWY_NOINLINE Sums SumStored(const T* s, size_t count, float pivot) {
  return SubtractingUnless<kCentred, !FUSENORM_SCALAR>(
      pivot == 0, [&]<bool kSubtract>() FUSENORM_LAMBDA {
        return SumStatBlock<T, kCentred, kSubtract, kRuns>(PlainSource<T>{s}, s + count - kChunk,
                                                           count, pivot, NothingAlongside(),
                                                           NothingAlongside());
      });
}

// For a stat block whose sums were not trustworthy: sums it again about the mean that they gave,
// and failing that takes the slow path.
template <bool kCentred, class T>
HWY_NOINLINE Moments RedoStatBlock(const T* s, size_t count, float pivot, Sums sums, float eps) {
  const auto n = static_cast<double>(count);
  if constexpr (kCentred) {
    pivot = static_cast<float>(MomentsOf(sums, pivot, n, 1 / n).mean());
    sums = SumStored<true>(s, count, pivot);
    if (Trustworthy(sums, 1 / n, eps)) return MomentsOf(sums, pivot, n, 1 / n);
  }
  return ExactMoments<kCentred>(s, count);
}

// The moments of the stat block `s`, given its sums about its pivot.
template <bool kCentred, class T>
HWY_INLINE Moments FinishStatBlock(const T* s, size_t count, double inverse_count, float pivot,
                                   Sums sums, float eps) {
  if (HWY_UNLIKELY(!Trustworthy<kCentred>(sums, inverse_count, eps))) {
    return RedoStatBlock<kCentred>(s, count, pivot, sums, eps);
  }
  const auto n = static_cast<double>(static_cast<int64_t>(count));
  return kCentred ? MomentsOf(sums, pivot, n, inverse_count) : Moments{n, 0, 0, sums.d2};
}

// The moments of one stat block. `eps` is what will be added to their variance.
template <bool kCentred, size_t kRuns = 1, class T>
HWY_INLINE Moments StatBlockMoments(const T* s, size_t count, float eps) {
  if (count < kChunk) return ExactMoments<kCentred>(s, count);
  const float pivot = kCentred ? PivotOf<T>(PlainSource<T>{s}) : 0;
  return FinishStatBlock<kCentred>(s, count, 1 / static_cast<double>(count), pivot,
                                   SumStored<kCentred, kRuns>(s, count, pivot), eps);
}

// The moments of any number of values, one stat block after another.
template <bool kCentred, class T>
HWY_INLINE Moments MomentsOfValues(const T* s, size_t size, float eps) {
  Moments moments{};
  for (size_t i = 0, count = 0; i < size; i += count) {
    count = StatBlockLength(size - i);
    moments = Merge(moments, StatBlockMoments<kCentred, kRunsInFirstLevel>(s + i, count, eps));
  }
  return moments;
}

// What RMSNorm multiplies those values by.
template <class T>
HWY_NOINLINE double RmsFactor(const T* s, size_t size, float eps) {
  const Moments moments = MomentsOfValues<false>(s, size, eps);
  return InverseStd(moments.m2 * (1 / moments.count), eps);
}

// z for one vector of s. Without kSubtract the mean must be 0.
template <bool kCentred, bool kSubtract = kCentred>
HWY_INLINE Floats Normalized(Floats s, Floats mean, Floats factor, Floats shift) {
  if constexpr (kCentred) return Fma(kSubtract ? hn::Sub(s, mean) : s, factor, shift);
  return hn::Mul(s, factor);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_STATS_STAT_BLOCK_INL_H_
