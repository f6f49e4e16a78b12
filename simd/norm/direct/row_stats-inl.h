// What is known of each row of a row group, laid out so that a vector finishes several rows at
// once.

#ifndef FUSENORM_SIMD_NORM_DIRECT_ROW_STATS_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_ROW_STATS_INL_H_

#include "simd/dispatch/per_target.h"
#include "simd/stats/welford.h"

FUSENORM_BEGIN_TARGET

// Stat blocks in a row group, and so the most that a row may have.
inline constexpr size_t kMaxStatBlocks = 16;

class RowStats {
 public:
  HWY_INLINE float& pivot(size_t stat_block) { return pivot_[stat_block]; }

  HWY_INLINE Sums sums(size_t stat_block) const { return {d_[stat_block], d2_[stat_block]}; }
  HWY_INLINE void SetSums(size_t stat_block, const Sums& sums) {
    d_[stat_block] = sums.d;
    d2_[stat_block] = sums.d2;
  }

  HWY_INLINE float factor(size_t row) const { return factor_[row]; }
  HWY_INLINE Scale scale(size_t row) const { return {mean_[row], factor_[row], shift_[row]}; }
  HWY_INLINE void SetScale(size_t row, const Scale& scale) {
    mean_[row] = scale.mean;
    factor_[row] = scale.factor;
    shift_[row] = scale.shift;
  }

  // For rows of one stat block: welford.h's way from sums to Scale, operation for operation.
  // Returns how many rows it finished, stopping at a vector that is not full or not all
  // Trustworthy. The factor of a trustworthy stat block always FitsFloat. `per_value` is
  // NormCall's.
  template <bool kCentred>
  HWY_INLINE size_t FinishRows(size_t rows, double width, double inverse_width, double per_value,
                               float eps) {
    const hn::CappedTag<double, 4> d;
    const hn::Rebind<float, decltype(d)> narrow;
    const auto inverse = hn::Set(d, inverse_width);
    const auto epsilon = hn::Set(d, double{eps});
    size_t i = 0;
    for (; i + hn::Lanes(d) <= rows; i += hn::Lanes(d)) {
      const auto sum = kCentred ? hn::LoadU(d, d_ + i) : hn::Zero(d);
      const auto squares = hn::LoadU(d, d2_ + i);
      const auto offset = sum * inverse;
      const auto cancelled = sum * offset;
      auto sound = hn::And(hn::IsFinite(squares),
                           hn::Ge(squares * inverse + epsilon, hn::Set(d, kSmallestSpread)));
      if constexpr (kCentred) sound = hn::And(sound, hn::Le(cancelled * hn::Set(d, 4.0), squares));
      if (!hn::AllTrue(d, sound)) break;
      const auto m2 = kCentred ? squares - cancelled : squares;
      const auto factor = hn::Set(d, 1.0) / hn::Sqrt(m2 * hn::Set(d, per_value) + epsilon);
      hn::StoreU(hn::DemoteTo(narrow, factor), narrow, factor_ + i);
      if constexpr (kCentred) {
        const auto pivot = hn::PromoteTo(d, hn::LoadU(narrow, pivot_ + i));
        const auto mean = pivot + offset;
        const auto near = hn::Le(mean * mean * hn::Set(d, width), m2);
        const auto high = hn::DemoteTo(narrow, hn::IfThenZeroElse(near, mean));
        const auto low = (pivot - hn::PromoteTo(d, high)) + offset;
        hn::StoreU(high, narrow, mean_ + i);
        hn::StoreU(hn::DemoteTo(narrow, hn::Neg(low) * factor), narrow, shift_ + i);
      }
    }
    return i;
  }

 private:
  double d_[kMaxStatBlocks];
  double d2_[kMaxStatBlocks];
  float pivot_[kMaxStatBlocks];
  float mean_[kMaxStatBlocks];
  float factor_[kMaxStatBlocks];
  float shift_[kMaxStatBlocks];
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_DIRECT_ROW_STATS_INL_H_
