// The moments of each column of a stat block of rows, by the method that a row's stat block gets: a
// pivot from 32 values, short float32 sums that are added up in double, a second try, and then the
// slow path. A column's result does not depend on its neighbours, nor on whether a vector or one
// lane took it.

#ifndef FUSENORM_SIMD_STATS_COLUMNS_INL_H_
#define FUSENORM_SIMD_STATS_COLUMNS_INL_H_

#include <algorithm>

#include "simd/stats/stat_block-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kMaxColumns = 512;

template <class T>
class ColumnSums {
 public:
  HWY_INLINE ColumnSums(const T* x, size_t stride, size_t rows, const Caches& caches)
      : x_(x), stride_(stride), rows_(rows), distance_(FetchDistance(caches)) {}

  HWY_INLINE float& pivot(size_t c) { return pivot_[c]; }
  HWY_INLINE Sums sums(size_t c) const { return {d_[c], d2_[c]}; }

  // From rows spread over the stat block, since an image's first ones say little about the rest.
  // Summing distances from the first row makes a constant column's pivot exact.
  HWY_NOINLINE void FindPivots(size_t channels) {
    const size_t samples = std::min(rows_, kChunk);
    const size_t apart = rows_ / samples * stride_;
    Across<1>(0, channels, [&]<size_t kCount>(auto d, size_t c) FUSENORM_LAMBDA {
      const auto first = Widen(d, x_ + c);
      auto sum = hn::Zero(d);
      for (size_t i = 1; i < samples; ++i) sum = sum + (Widen(d, x_ + i * apart + c) - first);
      hn::StoreU(first + sum / hn::Set(d, static_cast<float>(samples)), d, pivot_ + c);
    });
  }

  // A band of rows is crossed with its sums in registers, while a later band is fetched: in the
  // order of memory if the rows are whole.
  HWY_NOINLINE void Sum(size_t begin, size_t end) {
    std::fill(d_ + begin, d_ + end, 0.0);
    std::fill(d2_ + begin, d2_ + end, 0.0);
    const size_t stride = stride_;
    const bool whole = end - begin == stride;
    const size_t ahead = kBand * stride * sizeof(T) + (whole ? distance_ : 0);
    for (size_t row = 0; row < rows_; row += kBand) {
      const T* x = x_ + row * stride;
      const size_t rows = std::min(kBand, rows_ - row);
      Across<4>(begin, end, [&]<size_t kCount>(auto d, size_t c) FUSENORM_LAMBDA {
        constexpr size_t kBytes = kCount * hn::MaxLanes(decltype(d)()) * sizeof(T);
        const size_t first = ahead + c * (whole ? kBand : 1) * sizeof(T);
        const size_t apart = whole ? kBytes : stride * sizeof(T);
        AddBand<kCount>(d, x + c, rows, c, [&](size_t i) FUSENORM_LAMBDA {
          if constexpr (kCount > 1) Prefetch(x, first + i * apart, kBytes);
        });
      });
    }
  }

 private:
  // About the roundings of a centred run, since a column has no tree to add more.
  static constexpr size_t kBand = 12;

  // Calls visit<vectors>(tag, column) over [begin, end): kMost vectors at a time, then one, then
  // lanes.
  template <size_t kMost, class Visitor>
  static HWY_INLINE void Across(size_t c, size_t end, const Visitor& visit) {
    for (; c + kMost * kLanes <= end; c += kMost * kLanes) visit.template operator()<kMost>(df, c);
    for (; kMost > 1 && c + kLanes <= end; c += kLanes) visit.template operator()<1>(df, c);
    for (; c < end; ++c) visit.template operator()<1>(hn::CappedTag<float, 1>(), c);
  }

  template <class D>
  static HWY_INLINE void AddToDoubles(D /*tag*/, hn::Vec<D> v, double* to) {
    if constexpr (hn::MaxLanes(D()) == 1) {
      *to += hn::GetLane(v);
    } else {
#if !FUSENORM_SCALAR
      const hn::Repartition<double, D> wide;
      const hn::Half<D> half;
      double* upper = to + hn::Lanes(wide);
      hn::StoreU(hn::LoadU(wide, to) + hn::PromoteTo(wide, hn::LowerHalf(half, v)), wide, to);
      hn::StoreU(hn::LoadU(wide, upper) + hn::PromoteTo(wide, hn::UpperHalf(half, v)), wide, upper);
#endif
    }
  }

  template <size_t kCount, class D, class Fetch>
  HWY_INLINE void AddBand(D d, const T* x, size_t rows, size_t c, const Fetch& fetch) {
    constexpr size_t kAtOnce = hn::MaxLanes(D());
    const size_t stride = stride_;
    hn::Vec<D> pivot[kCount], sum[kCount], squares[kCount];
    FUSENORM_UNROLL
    for (size_t k = 0; k < kCount; ++k) {
      pivot[k] = hn::LoadU(d, pivot_ + c + k * kAtOnce);
      sum[k] = squares[k] = hn::Zero(d);
    }
    for (size_t row = 0; row < rows; ++row) {
      fetch(row);
      FUSENORM_UNROLL
      for (size_t k = 0; k < kCount; ++k) {
        const auto deviation = Widen(d, x + row * stride + k * kAtOnce) - pivot[k];
        sum[k] = sum[k] + deviation;
        squares[k] = hn::MulAdd(deviation, deviation, squares[k]);
      }
    }
    FUSENORM_UNROLL
    for (size_t k = 0; k < kCount; ++k) {
      AddToDoubles(d, sum[k], d_ + c + k * kAtOnce);
      AddToDoubles(d, squares[k], d2_ + c + k * kAtOnce);
    }
  }

  const T* x_;
  size_t stride_;
  size_t rows_;
  size_t distance_;
  alignas(64) float pivot_[kMaxColumns];
  alignas(64) double d_[kMaxColumns];
  alignas(64) double d2_[kMaxColumns];
};

// For at most kMaxColumns columns. `eps` is what will be added to their variances.
template <class T>
HWY_NOINLINE void MeasureColumns(const T* x, size_t stride, size_t rows, size_t channels, float eps,
                                 const Caches& caches, Moments* moments) {
  const auto count = static_cast<double>(rows);
  const double inverse = 1 / count;
  ColumnSums<T> columns(x, stride, rows, caches);
  columns.FindPivots(channels);
  columns.Sum(0, channels);
  const auto sound = [&](size_t c) FUSENORM_LAMBDA {
    moments[c] = MomentsOf(columns.sums(c), columns.pivot(c), count, inverse);
    return Trustworthy(columns.sums(c), inverse, eps);
  };
  for (size_t begin = 0; begin < channels; begin += kLanes) {
    const size_t end = std::min(begin + kLanes, channels);
    bool again = false;
    for (size_t c = begin; c < end; ++c) {
      if (HWY_LIKELY(sound(c))) continue;
      columns.pivot(c) = static_cast<float>(moments[c].mean());
      again = true;
    }
    if (!again) continue;
    columns.Sum(begin, end);
    for (size_t c = begin; c < end; ++c) {
      if (!sound(c)) moments[c] = ExactMoments<true>(x + c, rows, stride);
    }
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_STATS_COLUMNS_INL_H_
