// The matrix product's kernels: rows times packed weights, with bias and activation fused. Each
// kernel owns its packed layout, and nothing else knows it.

#ifndef FUSENORM_SIMD_MATMUL_MATMUL_H_
#define FUSENORM_SIMD_MATMUL_MATMUL_H_

#include <cstddef>

#include "simd/base/activation.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct ProductKernel;

// Weights of [rows(), inputs]. A gated matrix has a gate's rows and then as many more, and output i
// is activation(the product with row i) * the product with row outputs + i.
struct PackedMatrix {
  const ProductKernel* kernel = nullptr;
  size_t outputs = 0;
  size_t inputs = 0;
  bool gated = false;
  std::byte* data = nullptr;  // Aligned to a cache line.

  size_t rows() const { return gated ? 2 * outputs : outputs; }
};

// A rectangle of a matrix that is still to be packed. Its steps count elements.
struct MatrixPart {
  const void* data;
  fusenorm_type type;  // The kernel's, or any float type if that is float32.
  size_t first_row;
  size_t rows;
  size_t row_step;
  size_t first_input;
  size_t inputs;
  size_t input_step;
};

// Each output is one chain of fused multiply-adds in order of depth, and then the bias. Its bits
// therefore depend on neither the other rows nor how the work is split.
struct MatmulCall {
  const PackedMatrix* weights;
  const float* bias;  // [weights->rows()], or null.
  Activation activation;
  float cap;  // For Activation::kSoftCap.
  size_t rows;
  const void* x;    // [rows, inputs], of the kernel's input type.
  size_t x_stride;  // Bytes.
  float* y;         // [rows, outputs]
  size_t y_stride;  // Bytes.
};

struct ProductKernel {
  fusenorm_type weight_type;
  fusenorm_type input_type;
  size_t panel_rows;  // Rows of the matrix that are stored together.

  size_t (*packed_bytes)(const PackedMatrix& matrix);
  // Parts that do not overlap may be packed at once.
  void (*pack)(const PackedMatrix& matrix, const MatrixPart& part);
  // For i in [begin, end): y[i] = matrix[row, i] * scale, or with `accumulate` that plus y[i].
  void (*read_row)(const PackedMatrix& matrix, size_t row, size_t begin, size_t end, float scale,
                   bool accumulate, float* y);
  // Computes the outputs of some panels. Null for a table.
  void (*multiply)(const MatmulCall& call, size_t first_panel, size_t end_panel);
};

inline size_t PanelsOf(const PackedMatrix& matrix) {
  return (matrix.rows() + matrix.kernel->panel_rows - 1) / matrix.kernel->panel_rows;
}

struct MatmulKernels {
  // For weights of a float type. A table is for read_row alone, and keeps each row in one piece.
  const ProductKernel& (*product)(fusenorm_type type);
  const ProductKernel& (*table)(fusenorm_type type);
};
FUSENORM_DECLARE_KERNELS(MatmulKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_MATMUL_MATMUL_H_
