// Prefetches, and stores that bypass the cache, for calls that outgrow it.

#ifndef FUSENORM_SIMD_VEC_MEMORY_INL_H_
#define FUSENORM_SIMD_VEC_MEMORY_INL_H_

#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

// Memory to fetch alongside a loop: `pace` more bytes for each turn of it. It need not exist.
struct Lookahead {
  uintptr_t address;
  size_t pace;
};

HWY_INLINE void Prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// Fetches `bytes` that start `distance` bytes after `from`. They need not exist.
HWY_INLINE void Prefetch(const void* from, size_t distance, size_t bytes) {
  constexpr size_t kLine = 64;
  for (size_t offset = 0; offset < bytes; offset += kLine) {
    Prefetch(reinterpret_cast<uintptr_t>(from) + distance + offset);
  }
}

// Streams need only what malloc aligns, and go a whole vector at a time where they can.
inline constexpr size_t kStreamAlignment = 16;
inline constexpr bool kCanStream = HWY_ARCH_X86 && !FUSENORM_SCALAR;

// Stores a vector: past the cache if kStream and the target can, which needs kStreamAlignment.
template <bool kStream, class V>
HWY_INLINE void Put(V v, void* to) {
  using D = hn::DFromV<V>;
  constexpr size_t kBytes = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>);
  if constexpr (!kStream || !kCanStream) {
    hn::StoreU(v, D(), static_cast<hn::TFromD<D>*>(to));
  } else if constexpr (kBytes == kStreamAlignment) {
    const hn::Repartition<uint32_t, D> d32;
    hn::Stream(hn::BitCast(d32, v), d32, static_cast<uint32_t*>(to));
  } else {
#if !FUSENORM_SCALAR
    if (kBytes == 64 && reinterpret_cast<uintptr_t>(to) % kBytes == 0) {
      const hn::Repartition<uint32_t, D> d32;
      return hn::Stream(hn::BitCast(d32, v), d32, static_cast<uint32_t*>(to));
    }
    Put<true>(hn::LowerHalf(hn::Half<D>(), v), to);
    Put<true>(hn::UpperHalf(hn::Half<D>(), v), static_cast<char*>(to) + kBytes / 2);
#endif
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_MEMORY_INL_H_
