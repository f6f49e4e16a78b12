// The LayerNorm and RMSNorm kernels, as the layer above sees them. They take checked arguments,
// run on the calling thread in the default floating-point mode, and allocate nothing.

#ifndef FUSENORM_SIMD_NORM_ROWS_H_
#define FUSENORM_SIMD_NORM_ROWS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "fusenorm/fusenorm.h"
#include "simd/dispatch/caches.h"
#include "simd/dispatch/target.h"
#include "simd/stats/welford.h"

namespace fusenorm::simd {

// For a call over some columns of a longer row: what the parts need to know of each other. A call
// that has an output here writes no other.
struct RowPart {
  const Moments* moments = nullptr;  // Of the whole group that these columns lie in.
  Moments* moments_out = nullptr;    // Receives those of each stat block.
  const float* largest = nullptr;    // The whole row's largest |y|, for a per-token scale.
  float* largest_out = nullptr;      // Receives that of these columns.
};

inline constexpr size_t kNoRow = SIZE_MAX;

// What turns m2 into the value that eps is added to.
inline double PerValueOf(fusenorm_kind kind, double inverse_count) {
  return kind == FUSENORM_L2_NORM ? 1 : inverse_count;
}

// Arguments of the current size, with every default resolved: strides, groups and weight_cols are
// not 0.
struct NormCall : fusenorm_args {
  // With a constant size, GCC copies by `rep movs`, which takes a tenth of a one-row call.
  explicit NormCall(const fusenorm_args& args) {
    std::memcpy(static_cast<fusenorm_args*>(this), &args, args.size);
  }

  bool modulated() const { return scale.data != nullptr || shift.data != nullptr; }
  bool takes_whole_rows() const { return x_norm != 0 || modulated(); }
  bool has_bias() const { return bias.data != nullptr || shift.data != nullptr; }
  double PerValue(double inverse_count) const { return PerValueOf(kind, inverse_count); }

  size_t width = 0;                // cols / groups: the values that share statistics.
  const Caches* caches = nullptr;  // What the loops are planned for.
  bool stream = false;             // The call outgrows the cache, so its stores should bypass it.
  fusenorm_input gain{};           // WeightNorm: [rows]; z is multiplied by gain / sqrt(width).
  fusenorm_moments* moments_out = nullptr;  // If set, the one output.
  const RowPart* part = nullptr;
  size_t first_row = 0;  // Of the whole call, at which this one starts.
  // For int8 with a fixed scale: lowered to each row, of the whole call, whose y holds a NaN.
  std::atomic<size_t>* nan_row = nullptr;
};

// Decoding's call: one row, of a chunk up to a stat block, with every operand of one type.
struct LoneRow {
  const void* weight;  // Or null.
  const void* bias;    // For LayerNorm alone.
  size_t width;
  double inverse_width;
  double per_value;
  double eps;
  fusenorm_kind kind;
  fusenorm_type type;
};

// After an add, `sum` is y if the caller does not want it. It cannot fail, and has a status so that
// an entry point can end with it.
using LoneKernel = fusenorm_status (*)(const LoneRow& row, const void* x, const void* residual,
                                       void* sum, void* y);

struct LoneKernels {
  struct ByOptions {
    LoneKernel by_centring_and_add[2][2];  // Null on a target that has none.
  } of_one_run, of_several;

  LoneKernel For(size_t width, bool centred, bool add) const {
    const bool one_run = width < (centred ? kRun<true> : kRun<false>)+kChunk;
    return (one_run ? of_one_run : of_several).by_centring_and_add[centred][add];
  }
};

struct NormKernels {
  void (*rows)(const NormCall& call, size_t begin, size_t end);
  const LoneKernels* lone[3];  // By float type.
};

FUSENORM_DECLARE_KERNELS(NormKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_NORM_ROWS_H_
