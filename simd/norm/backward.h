// The backward pass, as the layer above sees it. Each piece of rows sums its share of the weight's
// and the bias's gradients in the scratch, and those are then added in order.

#ifndef FUSENORM_SIMD_NORM_BACKWARD_H_
#define FUSENORM_SIMD_NORM_BACKWARD_H_

#include "fusenorm/backward.h"
#include "simd/base/chunk.h"
#include "simd/base/rounding.h"
#include "simd/dispatch/target.h"

namespace fusenorm::simd {

// Few enough for a float32 sum, and many enough that the scratch is small beside the rows.
inline constexpr size_t kPieceRows = 16;

// Checked, and with every stride set.
struct BackwardCall : fusenorm_backward_args {
  size_t pieces() const { return rows / kPieceRows + (rows % kPieceRows != 0 ? 1 : 0); }
  size_t totals() const {
    return (dweight.data != nullptr ? 1 : 0) + (dbias.data != nullptr ? 1 : 0);
  }

  // The scratch is [pieces, totals, cols in whole chunks]. Null if the output is not wanted.
  float* WeightSums(size_t piece) const {
    return dweight.data == nullptr ? nullptr : Sums(piece, 0);
  }
  float* BiasSums(size_t piece) const {
    return dbias.data == nullptr ? nullptr : Sums(piece, totals() - 1);
  }
  float* Sums(size_t piece, size_t total) const {
    return static_cast<float*>(scratch) + (piece * totals() + total) * RoundUp(cols, kChunk);
  }
};

struct BackwardKernels {
  void (*pieces)(const BackwardCall& call, Range pieces);
  void (*finish)(const BackwardCall& call, Range chunks);  // Of columns.
};
FUSENORM_DECLARE_KERNELS(BackwardKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_NORM_BACKWARD_H_
