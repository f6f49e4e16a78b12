// What the two recurrent kernels share. Each works on its state transposed, so that no sum crosses
// lanes.

#ifndef FUSENORM_SIMD_RECURRENT_SHARED_INL_H_
#define FUSENORM_SIMD_RECURRENT_SHARED_INL_H_

#include "simd/recurrent/recurrent.h"
#include "simd/vec/chunk-inl.h"
#include "simd/vec/row_lanes-inl.h"

FUSENORM_BEGIN_TARGET

void Convolve(const fusenorm_convolution_args& call, Range chunks);

// From [rows, cols] to [cols, rows]. The strides are in floats.
HWY_INLINE void Transpose(const float* from, size_t from_stride, size_t rows, size_t cols,
                          float* to, size_t to_stride) {
  const size_t whole_rows = rows / kLanes * kLanes, whole_cols = cols / 4 * 4;
  for (size_t row = 0; row < whole_rows; row += kLanes) {
    const RowLanes lanes(reinterpret_cast<const std::byte*>(from + row * from_stride),
                         from_stride * sizeof(float));
    for (size_t col = 0; col < whole_cols; col += 4) {
      const auto four = lanes.Load<4>(col * sizeof(float));
      FUSENORM_UNROLL
      for (size_t i = 0; i < 4; ++i)
        hn::StoreU(hn::BitCast(df, four[i]), df, to + (col + i) * to_stride + row);
    }
  }
  for (size_t row = whole_cols == cols ? whole_rows : 0; row < rows; ++row) {
    for (size_t col = row < whole_rows ? whole_cols : 0; col < cols; ++col)
      to[col * to_stride + row] = from[row * from_stride + col];
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_RECURRENT_SHARED_INL_H_
