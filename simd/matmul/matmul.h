// The matrix product's kernels: rows times packed weights, with bias, activation and gate fused.
// Each ProductKernel owns its packed layout. The loops around it, MatmulKernels, serve them all.

#ifndef FUSENORM_SIMD_MATMUL_MATMUL_H_
#define FUSENORM_SIMD_MATMUL_MATMUL_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "simd/base/activation.h"
#include "simd/base/chunk.h"
#include "simd/base/rounding.h"
#include "simd/base/types.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

struct ProductKernel;

// Weights of [outputs, inputs], as panels that each hold the kernel's panel_rows of them, in order
// of depth. The rows are padded with zeros to whole chunks.
struct PackedMatrix {
  const ProductKernel* kernel = nullptr;  // Null for a table, which keeps plain rows, for look-up.
  fusenorm_type type = FUSENORM_F32;
  size_t outputs = 0;
  size_t inputs = 0;
  std::byte* data = nullptr;  // Aligned to a cache line.

  size_t row_bytes() const { return InfoOf(type).BytesOf(inputs); }
  size_t stored_rows() const { return kernel == nullptr ? outputs : RoundUp(outputs, kChunk); }
  size_t bytes() const { return stored_rows() * row_bytes(); }
};

// Up to this many rows are one tile for any kernel, which then reads the weights once, as a stream.
inline constexpr size_t kStreamedRows = 8;

// A few rows times a range of depth of consecutive panels.
struct Tile {
  size_t rows;
  size_t depth;
  const std::byte* inputs;  // Prepared, or else float32 rows,
  size_t input_stride;      // this many bytes apart.

  const std::byte* weights;  // Where the first panel's range starts.
  size_t panel_stride;       // Bytes.
  size_t chunks;             // Of outputs.

  float* sums;  // [chunks, rows, kChunk]
  bool resume;  // Whether they go on from an earlier range.

  // For each panel and chunk of depth, it fetches ahead_bytes, starting this far from the panel.
  ptrdiff_t ahead;
  size_t ahead_bytes;
  // For each row and chunk of outputs, it fetches the y_bytes that they will be written to.
  const std::byte* y;
  size_t y_stride;
  size_t y_bytes;
};

struct ProductKernel {
  const char* name;
  fusenorm_type input_type;
  size_t panel_rows;  // Divides kChunk.
  size_t tile_rows;   // The most that suit the registers.

  // Copy some inputs of one row, as values of the matrix's type, into and out of the layout.
  void (*pack)(const PackedMatrix& matrix, size_t row, Range inputs, const void* values);
  void (*unpack)(const PackedMatrix& matrix, size_t row, Range inputs, void* values);
  // From such values to floats, for a type that only weights have.
  void (*widen)(const void* values, size_t count, float* to);

  // Lays some values of input_type out as part of row `row` of a tile of `rows`, whose inputs then
  // take prepared_bytes for each row and chunk. Null if the tile reads float32 rows where they are.
  void (*prepare)(const void* values, Range inputs, size_t row, size_t rows, std::byte* tile);
  size_t prepared_bytes;

  // Each sum is one chain of multiply-adds in order of depth, one for each value or quant block.
  // Its bits therefore depend on neither the other rows nor how the work is cut.
  void (*multiply)(const Tile& tile);
};

// A rectangle of a matrix that is still to be packed.
struct MatrixPart {
  fusenorm_input values;  // Of the matrix's type or a float type. Its stride is not 0.
  bool transposed;        // Stored as [inputs, rows]. Only for floats.
  Range rows;
  Range inputs;  // Whole quant blocks.
};

// fusenorm_product_args, checked and with every stride set.
struct MatmulCall {
  PackedMatrix weights;
  const std::byte* gate;  // The data of a matrix like `weights`, or null.
  fusenorm_input bias;
  fusenorm_input gate_bias;
  Activation activation;
  float soft_cap;
  size_t rows;
  fusenorm_input x;
  fusenorm_output y;
};

struct MatmulKernels {
  const ProductKernel& (*float_kernel)(fusenorm_type type);
  // The index of the first of some floats that a matrix of type `to` refuses, or `count`.
  size_t (*first_unfit)(const void* values, fusenorm_type from, size_t count, fusenorm_type to);
  // Parts that do not overlap may be packed at once.
  void (*pack)(const PackedMatrix& matrix, const MatrixPart& part);
  // To the matrix's type or a float type.
  void (*unpack)(const PackedMatrix& matrix, size_t row, Range inputs, fusenorm_type type,
                 void* values);
  // Each type is a float type or Q8_0.
  void (*convert)(const void* x, fusenorm_type from, size_t count, fusenorm_type to, void* y);
  // Computes some chunks of outputs of some rows.
  void (*multiply)(const MatmulCall& call, Range rows, Range chunks);
};
FUSENORM_DECLARE_KERNELS(MatmulKernels)

struct Int8Kernels {
  ProductKernel q8_0;
};
FUSENORM_DECLARE_KERNELS(Int8Kernels)

struct LowBitKernels {
  ProductKernel q4_0, q5_0, q4_k, q5_k, q6_k;
};
FUSENORM_DECLARE_KERNELS(LowBitKernels)

// Null for a type that weights cannot have.
inline const ProductKernel* KernelFor(fusenorm_type type) {
  switch (type) {
    case FUSENORM_F32:
    case FUSENORM_F16:
    case FUSENORM_BF16:
      return &ActiveMatmulKernels().float_kernel(type);
    case FUSENORM_Q8_0:
      return &ActiveInt8Kernels().q8_0;
    case FUSENORM_Q4_0:
      return &ActiveLowBitKernels().q4_0;
    case FUSENORM_Q5_0:
      return &ActiveLowBitKernels().q5_0;
    case FUSENORM_Q4_K:
      return &ActiveLowBitKernels().q4_k;
    case FUSENORM_Q5_K:
      return &ActiveLowBitKernels().q5_k;
    case FUSENORM_Q6_K:
      return &ActiveLowBitKernels().q6_k;
    case FUSENORM_I8:
    case FUSENORM_Q8_K:
      break;
  }
  return nullptr;
}

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_MATMUL_MATMUL_H_
