// Every choice of how the norms' loops run, from the target and the CPU's caches. None changes a
// result's bits. AVX-512 takes a cache line an instruction and has twice AVX2's registers, so it
// waits for latencies where narrower targets wait for their arithmetic.

#ifndef FUSENORM_SIMD_VEC_SCHEDULE_INL_H_
#define FUSENORM_SIMD_VEC_SCHEDULE_INL_H_

#include <algorithm>

#include "simd/dispatch/caches.h"
#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

inline constexpr bool kWholeLineVectors = kLanes * sizeof(float) == 64;

// A chunk is only two such vectors, which are too few sums to hide a multiply-add. So runs are
// summed side by side: in what the first level holds, such as a lone row, and in 16-bit rows.
// Float32 from further away comes faster as one stream.
inline constexpr size_t kRunsInFirstLevel = kWholeLineVectors ? 2 : 1;
template <class T, bool kStream>
inline constexpr size_t kRunsAtOnce = sizeof(T) == 2 && !kStream ? kRunsInFirstLevel : 1;

// In cache, what was summed last is what the first level still holds, so it is written first. Loops
// that take a line an instruction lose more by the hardware's prefetcher than they gain by that.
inline constexpr bool kWriteBackwards = !kWholeLineVectors;

// How far ahead of a loop its input is fetched from memory, since the hardware's prefetcher stops
// at each page's edge. A faster loop needs more lines on their way.
HWY_INLINE size_t FetchDistance(const Caches& caches) {
  return caches.first / (kWholeLineVectors ? 6 : 32);
}

// Whether a pipeline has the loop that writes one row while it sums another. In cache that gains
// nothing on 16-bit rows, which are bound by arithmetic, nor on an add that moves a line an
// instruction. On narrow targets a 16-bit add has too few registers for it.
template <class T, bool kAdd, bool kStream>
inline constexpr bool kCanOverlap = kStream ? sizeof(T) == 4 || !kAdd || kWholeLineVectors
                                            : sizeof(T) == 4 && !(kAdd && kWholeLineVectors);

struct RowSchedule {
  size_t group_rows;  // Rows that go through each row loop together.
  bool overlap;       // Whether to write each row group in the loop that reads the next, if it can.
};

struct RowWork {
  size_t rows;
  size_t row_bytes;
  size_t most;  // Rows that a row group can hold.
  bool add;
  bool light;  // Its loops do little but move the rows: float32 RMSNorm without an add or a bias.
  bool stream;
};

HWY_INLINE RowSchedule ScheduleRows(const Caches& caches, const RowWork& work) {
  const auto [rows, row_bytes, most, add, light, stream] = work;
  // A row group is written while the first level still holds it.
  const size_t room = caches.first / 2;
  if (stream) return {std::clamp<size_t>(room / 2 / row_bytes, 1, most), true};
  // An add's four operands leave nothing there anyway. When they come from beyond the second level,
  // long turns at each keep the hardware's prefetcher going, and the sums wait in that level.
  if (kWholeLineVectors && add && rows * row_bytes > caches.second) {
    return {std::clamp<size_t>(caches.second / 4 / row_bytes, 1, most), false};
  }
  // Moving alone gains more by reading and writing at once than by sharing the weights.
  if (const size_t fit = room * 3 / 8 / row_bytes; light && !kWholeLineVectors && fit != 0) {
    return {std::min(fit, most), true};
  }
  // Rows are written in pairs, which share each load of the weights, unless a pair would push those
  // out and there is no arithmetic to hide that behind.
  const bool alone = kWholeLineVectors && light && row_bytes > room / 3;
  const size_t group_rows = alone ? 1 : std::max<size_t>(room / row_bytes, 2) / 2 * 2;
  // Overlapping keeps two row groups there, beside the weights and what has been written.
  return {std::min(group_rows, most), row_bytes <= room / (kWholeLineVectors ? 6 : 4)};
}

// Whether a lone row's weights should be fetched while it is summed: they, x and y do not fit.
HWY_INLINE bool FetchWeightsOfOneRow(const Caches& caches, size_t row_bytes) {
  return !kWholeLineVectors && row_bytes > caches.first / 4;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_SCHEDULE_INL_H_
