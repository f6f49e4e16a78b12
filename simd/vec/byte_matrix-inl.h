// NEON's i8mm: two rows of eight bytes times two such columns, added to the four sums, row by row.
// It is assembly, because Highway 1.0 lacks it.

#ifndef FUSENORM_SIMD_VEC_BYTE_MATRIX_INL_H_
#define FUSENORM_SIMD_VEC_BYTE_MATRIX_INL_H_

#include "simd/vec/row_lanes-inl.h"

FUSENORM_BEGIN_TARGET

// The columns are signed.
template <bool kSignedRows = true>
HWY_INLINE Ints AddByteMatrices(Ints sums, Words rows, Words columns) {
  int32x4_t raw = sums.raw;  // As in KeepInOrder.
  if constexpr (kSignedRows) {
    asm(".arch armv8.2-a+dotprod+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(rows.raw), "w"(columns.raw));
  } else {
    asm(".arch armv8.2-a+dotprod+i8mm\n\tusmmla %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(rows.raw), "w"(columns.raw));
  }
  return Ints(raw);
}

// The lower halves of the two, or their upper ones.
template <class V>
HWY_INLINE V Halves(V first, V second, size_t upper) {
  const hn::Full128<uint64_t> d;
  const auto a = hn::BitCast(d, first), b = hn::BitCast(d, second);
  return hn::BitCast(hn::DFromV<V>(),
                     upper != 0 ? hn::InterleaveUpper(d, a, b) : hn::InterleaveLower(d, a, b));
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_BYTE_MATRIX_INL_H_
