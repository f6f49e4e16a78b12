// The inner loop of the matrix product and of attention: a few rows times a few packed panels.

#ifndef FUSENORM_SIMD_VEC_TILE_INL_H_
#define FUSENORM_SIMD_VEC_TILE_INL_H_

#include <type_traits>

#include "simd/dispatch/per_target.h"
#include "simd/vec/convert-inl.h"
#include "simd/vec/memory-inl.h"

FUSENORM_BEGIN_TARGET

// A tile's sums, one row of weights and a broadcast input just fit AVX2's and NEON's registers.
inline constexpr size_t kTileRows = 6;
inline constexpr size_t kPanelVectors = kLanes >= 8 ? 2 : 4;
inline constexpr size_t kPanelCols = kPanelVectors * kLanes;

template <class T>
HWY_INLINE void WidenPanelRow(const T* from, Floats* to) {
  FUSENORM_UNROLL
  for (size_t v = 0; v < kPanelVectors; v += 2, from += 2 * kLanes) {
    if constexpr (std::is_same_v<T, Bf16> && !FUSENORM_SCALAR) {
      const auto pairs = hn::LoadU(du, reinterpret_cast<const uint32_t*>(from));
      to[v] = hn::BitCast(df, hn::ShiftLeft<16>(pairs));
      to[v + 1] = hn::BitCast(df, hn::And(pairs, hn::Set(du, 0xFFFF0000)));
    } else {
      to[v] = Widen(from);
      to[v + 1] = Widen(from + kLanes);
    }
  }
}

// sums[r, c] = the sum over k < depth of rows[r][k] * panel[k, c]. `ahead` steps with k.
template <size_t kRows, class T>
HWY_NOINLINE void MultiplyTileOf(const float* const* rows, const T* panel, size_t depth,
                                 Lookahead ahead, float* sums, size_t sums_stride) {
  const float* x[kRows];
  Floats acc[kRows][kPanelVectors];
  FUSENORM_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    x[r] = rows[r];
    FUSENORM_UNROLL
    for (Floats& sum : acc[r]) sum = hn::Zero(df);
  }
  for (size_t k = 0; k < depth; ++k, panel += kPanelCols, ahead.address += ahead.step) {
    Prefetch(ahead.address);
    Floats w[kPanelVectors];
    WidenPanelRow(panel, w);
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Floats input = hn::Set(df, x[r][k]);
      FUSENORM_UNROLL
      for (size_t v = 0; v < kPanelVectors; ++v) acc[r][v] = Fma(input, w[v], acc[r][v]);
    }
  }
  FUSENORM_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    FUSENORM_UNROLL
    for (size_t v = 0; v < kPanelVectors; ++v) {
      hn::StoreU(acc[r][v], df, sums + r * sums_stride + v * kLanes);
    }
  }
}

// The same for `count` rows, from 1 to kRows.
template <size_t kRows = kTileRows, class T>
HWY_INLINE void MultiplyTile(size_t count, const float* const* rows, const T* panel, size_t depth,
                             Lookahead ahead, float* sums, size_t sums_stride) {
  if constexpr (kRows > 1) {
    if (count < kRows) {
      return MultiplyTile<kRows - 1>(count, rows, panel, depth, ahead, sums, sums_stride);
    }
  }
  MultiplyTileOf<kRows>(rows, panel, depth, ahead, sums, sums_stride);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_TILE_INL_H_
