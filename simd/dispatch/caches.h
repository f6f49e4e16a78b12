// The sizes of this CPU's caches, and how they are best filled.

#ifndef FUSENORM_SIMD_DISPATCH_CACHES_H_
#define FUSENORM_SIMD_DISPATCH_CACHES_H_

#include <cstddef>

namespace fusenorm::simd {

// Bytes of data that one core can keep in each.
struct Caches {
  size_t first;
  size_t second;
  size_t last;
};

// A level that the system does not describe has a usual size.
const Caches& CpuCaches();

// Whether rows are nearly one run of memory, which comes fastest if it is fetched in order.
constexpr bool IsOneRun(size_t stride, size_t row_bytes) {
  return stride <= row_bytes + row_bytes / 8;
}

// How far ahead a stream fetches at least: what memory delivers to a core while it answers.
inline constexpr size_t kLeastAhead = 6 << 10;

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_DISPATCH_CACHES_H_
