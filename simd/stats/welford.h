// Welford's state, Chan's merge of two states, and the constants that normalize a row. All of it is
// scalar double arithmetic, shared by every target and every kind of norm.

#ifndef FUSENORM_SIMD_STATS_WELFORD_H_
#define FUSENORM_SIMD_STATS_WELFORD_H_

#include <cmath>
#include <cstddef>
#include <limits>

#include "simd/base/chunk.h"
#include "simd/base/elements.h"

namespace fusenorm::simd {

// Float32 sums cover one run before they are added up in double. A lane's roundings can all go one
// way, and cancellation magnifies them, so the error bound allows a centred run half as many.
template <bool kCentred>
inline constexpr size_t kRun = (kCentred ? 8 : 16) * kChunk;
// A stat block shares one pivot, and is one step of the Welford update.
inline constexpr size_t kStatBlock = 4096;
inline constexpr size_t kLongestStatBlock = kStatBlock + kChunk - 1;

// The next stat block's length. The last takes in a remainder of less than a chunk.
constexpr size_t StatBlockLength(size_t remaining) {
  return remaining <= kLongestStatBlock ? remaining : kStatBlock;
}

// The mean is pivot + offset, because even a double loses the spread of a long, nearly constant
// row. Without centring (RMSNorm) both are 0, and m2 is the sum of squares. A NaN m2 marks a NaN or
// Inf.
struct Moments {
  double count;
  double pivot;
  double offset;
  double m2;

  double mean() const { return pivot + offset; }
  float ReportedMean() const { return static_cast<float>(std::isnan(m2) ? m2 : mean()); }
};

inline Moments Import(const fusenorm_moments& given) {
  return {static_cast<double>(given.count), given.mean, 0, given.m2};
}

// The same values' state without centring.
inline Moments Uncentred(const Moments& moments) {
  return {moments.count, 0, 0, moments.m2 + moments.count * moments.mean() * moments.mean()};
}

inline Moments Merge(const Moments& a, const Moments& b) {
  if (a.count == 0) return b;
  const double count = a.count + b.count;
  const double delta = (b.pivot - a.pivot) + (b.offset - a.offset);
  const double step = delta * (b.count / count);
  return {count, a.pivot, a.offset + step, a.m2 + b.m2 + delta * step * a.count};
}

// The sums of d and d^2 over a stat block, where d = s - pivot.
struct Sums {
  double d;
  double d2;
};

inline Moments MomentsOf(const Sums& sums, float pivot, double count, double inverse_count) {
  const double offset = sums.d * inverse_count;
  return {count, pivot, offset, sums.d2 - sums.d * offset};
}

inline constexpr double kSmallestSpread = 0x1p-110;

// Whether float32 was enough: no square overflowed, none that matters beside eps underflowed, and
// at most a quarter of sums.d2 cancels because the pivot is off the mean.
template <bool kCentred = true>
bool Trustworthy(const Sums& sums, double inverse_count, double eps) {
  return sums.d2 < std::numeric_limits<double>::infinity() &&
         sums.d2 * inverse_count + eps >= kSmallestSpread &&
         (!kCentred || sums.d * (sums.d * inverse_count) * 4 <= sums.d2);
}

// The slow path: two passes in double, which holds the square of any float32.
template <bool kCentred, class T>
[[gnu::noinline]] Moments ExactMoments(const T* s, size_t count, size_t stride = 1) {
  Moments moments{static_cast<double>(count), 0, 0, 0};
  if constexpr (kCentred) {
    moments.pivot = ToFloat(s[0]);
    for (size_t i = 0; i < count; ++i) moments.offset += ToFloat(s[i * stride]) - moments.pivot;
    moments.offset /= moments.count;
  }
  for (size_t i = 0; i < count; ++i) {
    const double d = (ToFloat(s[i * stride]) - moments.pivot) - moments.offset;
    moments.m2 += d * d;
  }
  if (!std::isfinite(moments.m2)) moments.m2 = std::numeric_limits<double>::quiet_NaN();
  return moments;
}

// 1 / sqrt(variance + eps), or 0 where that sum is 0.
inline double InverseStd(double variance, float eps) {
  const double spread = variance + eps;
  return spread == 0 ? 0 : 1 / std::sqrt(spread);
}

// z = fma(s - mean, factor, shift). The mean is in two floats, the low one folded into `shift`,
// because one loses the row's spread when |mean| is much larger than it.
struct Scale {
  float mean;
  float factor;
  float shift;
};

// Whether a Scale can hold this factor, with no s - mean that overflows. A NaN fits.
inline bool FitsFloat(double factor) {
  const double size = std::fabs(factor);
  return !(size > 0x1p100) && !(size < 0x1p-100 && size != 0);
}

inline constexpr Scale kNoScale = {0, 1, -0.0f};

// Adding -0 changes no value, not even a zero's sign.
inline Scale ScaleOf(const Moments& moments, double factor, double bias = -0.0) {
  const auto high = static_cast<float>(moments.mean());
  const double low = (moments.pivot - high) + moments.offset;
  return {high, static_cast<float>(factor), static_cast<float>(-low * factor + bias)};
}

// For a row: a mean within the spread needs no first float, and a kernel may then skip subtracting.
inline Scale RowScaleOf(const Moments& moments, double factor) {
  const double mean = moments.mean();
  if (!(mean * mean * moments.count <= moments.m2)) return ScaleOf(moments, factor);
  return {0, static_cast<float>(factor), static_cast<float>(-mean * factor)};
}

// The slow path, for a factor that does not fit.
inline float ExactlyScaled(float s, const Moments& moments, double factor, double bias = -0.0) {
  return static_cast<float>(((s - moments.pivot) - moments.offset) * factor + bias);
}

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_STATS_WELFORD_H_
