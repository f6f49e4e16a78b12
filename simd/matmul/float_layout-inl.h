// How float weights are packed: in panels of [inputs, kCols], the last one padded, where each
// column is a row of the matrix. A gated panel holds kCols / 2 of the gate's rows, then their
// partners.

#ifndef FUSENORM_SIMD_MATMUL_FLOAT_LAYOUT_INL_H_
#define FUSENORM_SIMD_MATMUL_FLOAT_LAYOUT_INL_H_

#include <type_traits>

#include "simd/matmul/matmul.h"
#include "simd/vec/convert-inl.h"

FUSENORM_BEGIN_TARGET

template <class T, size_t kCols>
struct FloatLayout {
  static size_t PackedBytes(const PackedMatrix& matrix) {
    return PanelsOf(matrix) * kCols * matrix.inputs * sizeof(T);
  }

  static void Pack(const PackedMatrix& matrix, const MatrixPart& part) {
    VisitFloat(part.type, [&]<class From>(From) {
      for (size_t r = 0; r < part.rows; ++r) {
        const From* from = static_cast<const From*>(part.data) + r * part.row_step;
        T* to = RowStart(matrix, part.first_row + r) + part.first_input * kCols;
        for (size_t i = 0; i < part.inputs; ++i) {
          if constexpr (std::is_same_v<T, From>) {
            to[i * kCols] = from[i * part.input_step];
          } else {
            to[i * kCols] = FromFloat<T>(ToFloat(from[i * part.input_step]));
          }
        }
      }
    });
  }

  static void ReadRow(const PackedMatrix& matrix, size_t row, size_t begin, size_t end, float scale,
                      bool accumulate, float* y) {
    const T* from = RowStart(matrix, row);
    size_t i = begin;
    for (; kCols == 1 && i + kLanes <= end; i += kLanes) {
      const Floats value = hn::Mul(Widen(from + i), hn::Set(df, scale));
      hn::StoreU(accumulate ? hn::Add(value, hn::LoadU(df, y + i)) : value, df, y + i);
    }
    for (; i < end; ++i) {
      const float value = ToFloat(from[i * kCols]) * scale;
      y[i] = accumulate ? value + y[i] : value;
    }
  }

 private:
  // Its weights follow each other kCols apart.
  static T* RowStart(const PackedMatrix& matrix, size_t row) {
    size_t panel = row / kCols;
    size_t col = row % kCols;
    if constexpr (kCols > 1) {
      if (matrix.gated) {
        constexpr size_t kHalf = kCols / 2;
        panel = row % matrix.outputs / kHalf;
        col = row % matrix.outputs % kHalf + row / matrix.outputs * kHalf;
      }
      // The columns of each two bf16 vectors alternate, so that a shift and a mask widen both.
      if constexpr (std::is_same_v<T, Bf16>) {
        const size_t in_pair = col % (2 * kLanes);
        col += in_pair % kLanes * 2 + in_pair / kLanes - in_pair;
      }
    }
    return reinterpret_cast<T*>(matrix.data) + panel * kCols * matrix.inputs + col;
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_MATMUL_FLOAT_LAYOUT_INL_H_
