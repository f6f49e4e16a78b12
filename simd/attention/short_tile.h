// The products of narrow attention, in 16-bit integers. Their sums are exact, and so the same on
// every target.

#ifndef FUSENORM_SIMD_ATTENTION_SHORT_TILE_H_
#define FUSENORM_SIMD_ATTENTION_SHORT_TILE_H_

#include <cstddef>
#include <cstdint>

#include "simd/dispatch/target.h"

namespace fusenorm::simd {

// A word is two codes. A panel has a word for each of a group's queries, in rows of this many.
inline constexpr size_t kGroupQueries = 48;
// Queries, keys and columns come in multiples of this.
inline constexpr size_t kShortUnit = 16;

// sums[row][query] = the sum over j < words of the products of x[row][j] and panel[j][query].
struct ShortProduct {
  const uint32_t* x;
  size_t rows;
  size_t x_stride;  // Words from one row to the next or, if transposed, from one unit of rows to
                    // the next.
  const uint32_t* panel;
  size_t words;  // A multiple of 8.
  size_t queries;
  int32_t* sums;
};

// Each sum must fit in 32 bits. They are null where floats are as fast.
struct ShortKernels {
  void (*multiply)(const ShortProduct& product);
  // A unit of x's rows is then stored as [words, kShortUnit].
  void (*multiply_transposed)(const ShortProduct& product);
};
FUSENORM_DECLARE_KERNELS(ShortKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_ATTENTION_SHORT_TILE_H_
