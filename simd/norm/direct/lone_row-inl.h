// A lone row is mostly latencies. So it has its inner loops in line, with nothing between them in
// memory, and leaves to the pipeline whatever is unusual.

#ifndef FUSENORM_SIMD_NORM_DIRECT_LONE_ROW_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_LONE_ROW_INL_H_

#include <bit>
#include <cmath>

#include "simd/base/rounding.h"
#include "simd/dispatch/per_target.h"
#include "simd/norm/paths-inl.h"

#if !FUSENORM_SCALAR
#include "simd/norm/direct/inner_loops-inl.h"
#endif

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR
template <class T>
inline constexpr LoneKernels kLoneKernelsOf = {};
#else
// A root and a reciprocal can run side by side. Their product is within five ulps of a double from
// InverseStd's result, and so rounds to the same float unless it is near a tie. If it is neither
// huge nor NaN, sums that are not centred were Trustworthy.
HWY_INLINE bool IsSafeFactor(double factor) {
  constexpr uint64_t kTie = 1 << 28, kUlps = 8;
  const auto bits = std::bit_cast<uint64_t>(factor);
  return bits <= std::bit_cast<uint64_t>(0x1p48) &&
         (bits - (kTie - kUlps)) % (2 * kTie) > 2 * kUlps;
}

template <class T, bool kCentred>
HWY_INLINE void WriteLoneRow(const LoneRow& row, const T* s, float factor, float shift, T* y) {
  const T* weight = row.weight != nullptr ? static_cast<const T*>(row.weight) : kOnes<T>.data();
  const T* bias = static_cast<const T*>(row.bias);
  const Floats factors = hn::Set(df, factor), shifts = hn::Set(df, shift);
  const auto pair_at = [&](size_t i) FUSENORM_LAMBDA {
    const Pair v = Codec<T>::Load(s + i), w = Codec<T>::Load(weight + i);
    const Pair z = {Normalized<kCentred, false>(v.a, shifts, factors, shifts),
                    Normalized<kCentred, false>(v.b, shifts, factors, shifts)};
    return Weighted<kCentred>(z, w, kCentred ? Codec<T>::Load(bias + i) : w);
  };
  // It overlaps the pair before it, whose input may be overwritten in place.
  const size_t end = row.width - kPairLanes;
  const Pair last = pair_at(end);
  if constexpr (kWriteBackwards) {
    for (size_t i = RoundUp(end, kPairLanes); i != 0;) {
      i -= kPairLanes;
      Codec<T>::template Store<false>(pair_at(i), y + i);
    }
  } else {
    for (size_t i = 0; i < end; i += kPairLanes) Codec<T>::template Store<false>(pair_at(i), y + i);
  }
  Codec<T>::template Store<false>(last, y + end);
}

template <class T, bool kCentred, bool kAdd, size_t kRuns>
fusenorm_status RunLoneRow(const LoneRow& row, const void* x, const void* residual, void* sum,
                           void* y) {
  const size_t width = row.width;
  const Unread<T> unread = {static_cast<const T*>(x),
                            static_cast<const T*>(residual),
                            static_cast<T*>(sum),
                            nullptr,
                            nullptr,
                            1,
                            0};
  const T* s = kAdd ? unread.kept : unread.x;
  if (kCentred && !kAdd && PivotOf<T>(PlainSource<T>{s}) != 0) return FinishLoneRow(row, s, y);
  const Sums sums =
      ReadStatBlock<kCentred, false, kAdd, false, kRuns>(unread, 0, width, NothingAlongside());
  if (kCentred && kAdd && PivotOf<T>(PlainSource<T>{s}) != 0) return FinishLoneRow(row, s, y);
  if (kCentred && !Trustworthy(sums, row.inverse_width, row.eps)) return FinishLoneRow(row, s, y);
  // With a pivot of 0, and a spread that is not, these are MomentsOf, InverseStd and RowScaleOf.
  const double offset = sums.d * row.inverse_width, mean = 0.0 + offset;
  const double m2 = kCentred ? sums.d2 - sums.d * offset : sums.d2;
  if (kCentred && !(mean * mean * static_cast<double>(static_cast<int64_t>(width)) <= m2))
    return FinishLoneRow(row, s, y);
  const double spread = m2 * row.per_value + row.eps;
  const double factor = kCentred ? 1 / std::sqrt(spread) : std::sqrt(spread) * (1 / spread);
  if (!kCentred && !IsSafeFactor(factor)) return FinishLoneRow(row, s, y);
  WriteLoneRow<T, kCentred>(row, s, static_cast<float>(factor), static_cast<float>(-mean * factor),
                            static_cast<T*>(y));
  return FUSENORM_OK;
}

template <class T, size_t kRuns>
inline constexpr LoneKernels::ByOptions kLoneOptionsOf = {
    {{RunLoneRow<T, false, false, kRuns>, RunLoneRow<T, false, true, kRuns>},
     {RunLoneRow<T, true, false, kRuns>, RunLoneRow<T, true, true, kRuns>}}};

template <class T>
inline constexpr LoneKernels kLoneKernelsOf = {kLoneOptionsOf<T, kOnlyRun>,
                                               kLoneOptionsOf<T, kRunsInFirstLevel>};
#endif

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_DIRECT_LONE_ROW_INL_H_
