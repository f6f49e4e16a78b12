// The sizes of this CPU's caches.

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

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_DISPATCH_CACHES_H_
