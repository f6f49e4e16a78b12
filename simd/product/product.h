// The matrix product's kernels: rows of x times the host's rows of weights, which are only read.
//
// A ProductKernel multiplies one type of weights by one type of x. A few rows of x take the weights
// straight from its decoder. More rows share a panel, into which it decodes them first. The loops
// around it, ProductKernels, serve every one.

#ifndef FUSENORM_SIMD_PRODUCT_PRODUCT_H_
#define FUSENORM_SIMD_PRODUCT_PRODUCT_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "fusenorm/product.h"
#include "simd/base/chunk.h"
#include "simd/base/rounding.h"
#include "simd/base/types.h"
#include "simd/dispatch/caches.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

// The depth of a panel. A row's depth is cut into these from its start, so the last may be shorter.
inline constexpr size_t kSlab = 256;

// Weights of [outputs, inputs].
struct Matrix {
  fusenorm_type type = FUSENORM_F32;
  size_t outputs = 0;
  size_t inputs = 0;
  std::byte* data = nullptr;
  size_t stride = 0;

  size_t row_bytes() const { return InfoOf(type).BytesOf(inputs); }
  std::byte* At(size_t row, size_t input = 0) const {
    return data + row * stride + InfoOf(type).BytesOf(input);
  }
};

// Memory that a kernel fetches as it goes: a few cache lines at `address` for each chunk of depth,
// after which that moves on by `pace`. It need not exist.
struct Fetch {
  uintptr_t address;
  size_t pace;
};

// Some rows of weights, over a range of depth.
struct WeightRows {
  const std::byte* data;
  size_t stride;
  size_t depth;
};

// Some rows of x as a kernel reads them, and their sums.
struct InputRows {
  size_t rows;
  const std::byte* data;  // Prepared, or for a kernel of floats perhaps as they are.
  size_t row_stride;      // Bytes.
  size_t part_stride;     // Bytes from one prepared part of a row to the next.
  float* sums;            // [chunks of outputs, rows, kChunk], which it adds to.
};

// Lays out a part of one row of x, which is up to `values` of the kernel's input_type, in `bytes`.
struct Preparer {
  void (*prepare)(const void* values, size_t count, std::byte* to);
  size_t values;  // A slab, for tiles.
  size_t bytes;
};

// Takes up to `most_rows` of x, which may be none, with no panel.
struct Streamer {
  size_t most_rows;
  Preparer preparer;
  // It fetches for itself, and past its last row too. Unless it resumes, the sums are zeros.
  void (*stream)(const WeightRows& weights, size_t outputs, const InputRows& x, bool resumes);
};

// Take any number of rows of x over a panel.
struct Tiles {
  size_t vector_bytes;  // Of a panel, for each vector of its rows.
  size_t rows;          // Of x, in a tile.
  size_t fetch_bytes;   // What a tile fetches for each chunk.
  Preparer preparer;
  // A vector of rows, over whole chunks of depth.
  void (*decode)(const WeightRows& weights, std::byte* vector, Fetch& fetch);
  void (*multiply)(const std::byte* panel, size_t depth, const InputRows& x, Fetch& fetch);
};

// Its sums are exact integers, or floats in an order that depth alone decides. So their bits depend
// on neither the other rows, nor how the work is cut, nor which way is taken.
struct ProductKernel {
  const char* name;
  fusenorm_type input_type;

  Streamer for_long_rows;
  Streamer for_short_rows;  // It needs whole vectors of outputs, and may take more rows of x.

  size_t lanes;       // The rows of weights that are decoded together.
  size_t panel_rows;  // A multiple of `lanes` that divides kChunk.
  Tiles tiles;
};

// fusenorm_product_args, checked and with every stride set.
struct ProductCall {
  const ProductKernel* kernel;
  Matrix weights;
  Matrix gate;  // Of the same type and shape,
  bool gated;   // if there is one.
  fusenorm_input bias;
  fusenorm_input gate_bias;
  fusenorm_function activation;
  float cap;  // The soft cap, or the limit.
  size_t rows;
  fusenorm_input x;
  fusenorm_output y;
  // Null, or for an expert the row of y that each of its rows is. So many of those share a row of
  // x.
  const uint32_t* picks = nullptr;
  uint32_t rows_for_each_x = 1;

  size_t matrices() const { return gated ? 2 : 1; }
  size_t RowOfY(size_t row) const { return picks == nullptr ? row : picks[row]; }
  const std::byte* XAt(size_t row) const {
    return static_cast<const std::byte*>(x.data) +
           (picks == nullptr ? row : picks[row] / rows_for_each_x) * x.stride;
  }
};

// A rectangle of values that are still to be written to a matrix.
struct MatrixPart {
  fusenorm_input values;  // Of the matrix's type or a float type. Its stride is not 0.
  bool transposed;        // Stored as [inputs, rows]. Only for floats.
  Range rows;
  Range inputs;  // Whole quant blocks.
};

struct ProductKernels {
  const ProductKernel& (*float_kernel)(fusenorm_type type);
  // The index of the first of some floats that a matrix of type `to` refuses, or `count`.
  size_t (*first_unfit)(const void* values, fusenorm_type from, size_t count, fusenorm_type to);
  // Parts that do not overlap may be packed at once.
  void (*pack)(const Matrix& matrix, const MatrixPart& part);
  // From any type but I8, to the same or one that IsRowType.
  void (*convert)(const void* x, fusenorm_type from, size_t count, fusenorm_type to, void* y);
  // Computes some chunks of outputs of some rows. With an empty workspace it uses the stack.
  void (*multiply)(const ProductCall& call, Range rows, Range chunks,
                   std::span<std::byte> workspace);
};
FUSENORM_DECLARE_KERNELS(ProductKernels)

struct FormatKernel {
  ProductKernel usual;
  ProductKernel for_q8_0;  // Rows of x. For quant blocks of 32 that is the usual one.
  void (*widen)(const void* quant_blocks, size_t count, float* to);
};

struct FormatKernels {
  const FormatKernel& (*kernel_of)(fusenorm_type format);
};
FUSENORM_DECLARE_KERNELS(FormatKernels)

struct NarrowKernels {
  const ProductKernel* bf16;  // Null if the CPU has no dot product of them.
};
FUSENORM_DECLARE_KERNELS(NarrowKernels)

// For weights of a type that IsWeightType.
inline const ProductKernel& KernelFor(fusenorm_type weights, fusenorm_type x = FUSENORM_F32,
                                      bool narrow = false) {
  if (IsFormat(weights)) {
    const FormatKernel& format = ActiveFormatKernels().kernel_of(weights);
    return x == FUSENORM_Q8_0 ? format.for_q8_0 : format.usual;
  }
  const ProductKernel* bf16 =
      narrow && weights == FUSENORM_BF16 ? ActiveNarrowKernels().bf16 : nullptr;
  return bf16 != nullptr ? *bf16 : ActiveProductKernels().float_kernel(weights);
}

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_PRODUCT_PRODUCT_H_
