// The inner loop of attention: a few rows times a packed panel.

#ifndef FUSENORM_SIMD_VEC_TILE_INL_H_
#define FUSENORM_SIMD_VEC_TILE_INL_H_

#include "simd/dispatch/per_target.h"
#include "simd/vec/convert-inl.h"
#include "simd/vec/memory-inl.h"

FUSENORM_BEGIN_TARGET

// A tile's sums, one row of weights and a broadcast input just fit AVX2's registers.
inline constexpr size_t kTileRows = kLanes == 16 ? 8 : 6;
inline constexpr size_t kPanelVectors = kLanes >= 8 ? 2 : 4;
inline constexpr size_t kPanelCols = kPanelVectors * kLanes;

// Rows of floats that are `stride` floats apart.
template <class Float>
struct Strided {
  Float* data;
  size_t stride;

  HWY_INLINE Float* operator[](size_t row) const { return data + row * stride; }
  HWY_INLINE Strided From(size_t row, size_t col = 0) const { return {(*this)[row] + col, stride}; }
};

HWY_INLINE void FetchAhead(Lookahead& ahead) {
  Prefetch(ahead.address);
  ahead.address += ahead.pace;
}

// sums[r][c] = the sum over k < depth of x[r][k] * panel[k, c], as one chain of multiply-adds. With
// `resume` the chain goes on from what `sums` holds. It fetches ahead once for each k.
template <size_t kRows, class Ahead>
HWY_NOINLINE void MultiplyTileOf(Strided<const float> x, const float* panel, size_t depth,
                                 Ahead& moving, Strided<float> sums, bool resume) {
  Ahead ahead = moving;
  const float* rows[kRows];
  Floats acc[kRows][kPanelVectors];
  FUSENORM_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    rows[r] = x[r];
    FUSENORM_UNROLL
    for (size_t v = 0; v < kPanelVectors; ++v) {
      acc[r][v] = resume ? hn::LoadU(df, sums[r] + v * kLanes) : hn::Zero(df);
    }
  }
  for (size_t k = 0; k < depth; ++k, panel += kPanelCols) {
    FetchAhead(ahead);
    Floats w[kPanelVectors];
    FUSENORM_UNROLL
    for (size_t v = 0; v < kPanelVectors; ++v) w[v] = Widen(panel + v * kLanes);
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Floats input = hn::Set(df, rows[r][k]);
      FUSENORM_UNROLL
      for (size_t v = 0; v < kPanelVectors; ++v) acc[r][v] = Fma(input, w[v], acc[r][v]);
    }
  }
  moving = ahead;
  FUSENORM_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    FUSENORM_UNROLL
    for (size_t v = 0; v < kPanelVectors; ++v) hn::StoreU(acc[r][v], df, sums[r] + v * kLanes);
  }
}

// The same for `count` rows, from 1 to kRows.
template <size_t kRows = kTileRows, class Ahead>
HWY_INLINE void MultiplyTile(size_t count, Strided<const float> x, const float* panel, size_t depth,
                             Ahead& ahead, Strided<float> sums, bool resume) {
  if constexpr (kRows > 1) {
    if (count < kRows) return MultiplyTile<kRows - 1>(count, x, panel, depth, ahead, sums, resume);
  }
  MultiplyTileOf<kRows>(x, panel, depth, ahead, sums, resume);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_TILE_INL_H_
