// The two ways to run rows of a NormCall on one target. They give the same bits.

#ifndef FUSENORM_SIMD_NORM_PATHS_INL_H_
#define FUSENORM_SIMD_NORM_PATHS_INL_H_

#include <cstddef>

#include "simd/norm/rows.h"
#include "simd/stats/welford.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {

// Any call, through float32 buffers on the stack.
void GeneralRows(const NormCall& call, size_t begin, size_t end);

// A plain or residual norm whose x, residual, sum and y have one type, straight from and to memory.
// Returns false, having done nothing, if the width or the weights do not suit it.
bool DirectRows(float type, const NormCall& call, size_t begin, size_t end);
bool DirectRows(Bf16 type, const NormCall& call, size_t begin, size_t end);
bool DirectRows(F16 type, const NormCall& call, size_t begin, size_t end);

// For a lone row that needs more than the usual work, from its sum.
[[gnu::cold]] fusenorm_status FinishLoneRow(const LoneRow& row, const void* s, void* y);

extern const LoneKernels kLoneF32, kLoneF16, kLoneBf16;

template <class T>
const T* RowOf(const fusenorm_input& operand, size_t row) {
  return reinterpret_cast<const T*>(static_cast<const char*>(operand.data) + row * operand.stride);
}

template <class T>
T* RowOf(const fusenorm_output& operand, size_t row) {
  return reinterpret_cast<T*>(static_cast<char*>(operand.data) + row * operand.stride);
}

inline bool ShiftsOrScalesX(const NormCall& call) {
  return call.x_scale != 1 || call.x_bias.data != nullptr;
}

// Fills the optional outputs for the group at `index`, which is row * groups + group.
inline void ReportStatistics(const NormCall& call, size_t index, const Moments& moments,
                             double inverse_std) {
  if (call.mean != nullptr) call.mean[index] = moments.ReportedMean();
  if (call.inv_std != nullptr) call.inv_std[index] = static_cast<float>(inverse_std);
}

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE

#endif  // FUSENORM_SIMD_NORM_PATHS_INL_H_
