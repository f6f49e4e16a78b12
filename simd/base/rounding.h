// Whole numbers of units.

#ifndef FUSENORM_SIMD_BASE_ROUNDING_H_
#define FUSENORM_SIMD_BASE_ROUNDING_H_

#include <cstddef>

namespace fusenorm {

inline constexpr size_t kCacheLineBytes = 64;

constexpr size_t DivCeil(size_t a, size_t b) { return (a + b - 1) / b; }

// The least multiple of `unit` that is at least `n`.
constexpr size_t RoundUp(size_t n, size_t unit) { return DivCeil(n, unit) * unit; }

struct Range {
  size_t begin;
  size_t end;

  size_t size() const { return end - begin; }
};

}  // namespace fusenorm

#endif  // FUSENORM_SIMD_BASE_ROUNDING_H_
