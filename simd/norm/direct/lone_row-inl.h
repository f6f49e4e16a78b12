// A lone row is mostly latencies. So it has its inner loops in line, with nothing between them in
// memory, and leaves to the pipeline whatever is unusual.

#ifndef FUSENORM_SIMD_NORM_DIRECT_LONE_ROW_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_LONE_ROW_INL_H_

#include "simd/dispatch/per_target.h"
#include "simd/norm/rows.h"

#if !FUSENORM_SCALAR
#include "simd/norm/direct/inner_loops-inl.h"
#endif

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR
template <class T>
inline constexpr LoneKernels kLoneKernelsOf = {};
#else
template <class T, bool kCentred, bool kAdd>
bool RunLoneRow(const LoneRow& row, const void* x, const void* residual, void* sum, void* y) {
  const size_t width = row.width;
  const Unread<T> unread = {static_cast<const T*>(x),
                            static_cast<const T*>(residual),
                            static_cast<T*>(sum),
                            nullptr,
                            nullptr,
                            1,
                            0};
  const T* s = kAdd ? unread.kept : unread.x;
  if (kCentred && !kAdd && PivotOf<T>(PlainSource<T>{s}) != 0) return false;
  const Sums sums = ReadStatBlock<kCentred, false, kAdd, false, kRunsInFirstLevel>(
      unread, 0, width, NothingAlongside());
  if (kCentred && kAdd && PivotOf<T>(PlainSource<T>{s}) != 0) return false;
  if (!Trustworthy({kCentred ? sums.d : 0, sums.d2}, row.inverse_width, row.eps)) return false;
  const auto count = static_cast<double>(static_cast<int64_t>(width));
  const Moments moments =
      kCentred ? MomentsOf(sums, 0, count, row.inverse_width) : Moments{count, 0, 0, sums.d2};
  const double factor = InverseStd(moments.m2 * row.per_value, row.eps);
  const Unwritten<T> unwritten = {
      s, static_cast<T*>(y),
      kCentred ? RowScaleOf(moments, factor) : Scale{0, static_cast<float>(factor), 0}};
  if (unwritten.scale.mean != 0) return false;
  const T* weight = row.weight != nullptr ? static_cast<const T*>(row.weight) : kOnes<T>.data();
  WriteStatBlocks<kCentred, false, false, 1>(
      &unwritten, Parameters<T>{weight, static_cast<const T*>(row.bias)}, InputAhead<T>(), width);
  return true;
}

template <class T>
inline constexpr LoneKernels kLoneKernelsOf = {
    {{RunLoneRow<T, false, false>, RunLoneRow<T, false, true>},
     {RunLoneRow<T, true, false>, RunLoneRow<T, true, true>}}};
#endif

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_DIRECT_LONE_ROW_INL_H_
