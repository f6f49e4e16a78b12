// The matrix product's kernel: float32 rows times packed weights, with bias and activation fused.

#ifndef FUSENORM_SIMD_MATMUL_MATMUL_H_
#define FUSENORM_SIMD_MATMUL_MATMUL_H_

#include <cstddef>

#include "fusenorm/model.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

enum class Activation {
  kGelu = FUSENORM_GELU,
  kGeluTanh = FUSENORM_GELU_TANH,
  kQuickGelu = FUSENORM_QUICK_GELU,
  kSilu = FUSENORM_SILU,
  kRelu = FUSENORM_RELU,
  kSoftCap,  // cap * tanh(x / cap)
  kNone,
};

// Weights are panels of [depth, panel_cols], the last one padded. In a row of a bf16 panel, the
// columns of each two vectors alternate, so that a shift and a mask widen both.
//
// Each output is one chain of fused multiply-adds in order of depth, and then the bias. Its bits
// therefore depend on neither the other rows nor how the work is split.
struct MatmulCall {
  const float* x;  // [rows, depth]
  size_t x_stride;
  size_t rows;
  size_t depth;
  const void* weights;
  fusenorm_type type;
  const float* bias;  // [panels, panel_cols], or null.
  Activation activation;
  float cap;
  bool gated;  // A panel gives half as many outputs: activation(first half) * second half.
  float* y;    // [rows, cols]
  size_t y_stride;
  size_t cols;
};

struct MatmulKernels {
  size_t lanes;
  size_t panel_cols;
  void (*multiply)(const MatmulCall& call, size_t first_panel, size_t end_panel);
};
FUSENORM_DECLARE_KERNELS(MatmulKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_MATMUL_MATMUL_H_
