// Loops over a tile's sums, and ways to keep those in registers.

#ifndef FUSENORM_SIMD_VEC_REGISTERS_INL_H_
#define FUSENORM_SIMD_VEC_REGISTERS_INL_H_

#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

// Calls visit(row, vector).
template <size_t kRows, size_t kWide, class Visitor>
HWY_INLINE void ForEachSum(const Visitor& visit) {
  FUSENORM_UNROLL
  for (size_t i = 0; i < kRows * kWide; ++i) visit(i / kWide, i % kWide);
}

// Calls visit.operator()<rows>(), for `rows` from 1 to kMost.
template <size_t kMost, class Visitor>
HWY_INLINE void WithRows(size_t rows, const Visitor& visit) {
  if constexpr (kMost > 1) {
    if (rows < kMost) return WithRows<kMost - 1>(rows, visit);
  }
  visit.template operator()<kMost>();
}

// Or GCC would add a chain of integers in a tree, and spill its terms.
template <class V>
HWY_INLINE void KeepInOrder([[maybe_unused]] V& sum) {
#if HWY_ARCH_X86 && !FUSENORM_SCALAR
  auto raw = sum.raw;  // A member would count as memory.
  asm("" : "+v"(raw));
  sum.raw = raw;
#elif !FUSENORM_SCALAR
  auto raw = sum.raw;
  asm("" : "+w"(raw));
  sum.raw = raw;
#endif
}

// Or GCC would load it again for each use.
template <class V>
HWY_INLINE V InRegister(V v) {
  KeepInOrder(v);
  return v;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_REGISTERS_INL_H_
