// How one shard of a product is cut to fit its memory and the caches. No choice changes a bit.

#ifndef FUSENORM_SIMD_PRODUCT_BLOCKING_H_
#define FUSENORM_SIMD_PRODUCT_BLOCKING_H_

#include <cstddef>

#include "simd/product/product.h"

namespace fusenorm::simd {

// What a shard has if it is given no workspace.
inline constexpr size_t kProductStackBytes = 80 << 10;

// For each row group, each run of chunks of outputs, and each range of depth, x is prepared, unless
// that is the part that already is. It then stays in the second-level cache, and passes each panel.
struct Blocking {
  const Streamer* streamer;  // Null if there are panels.
  bool in_place;             // x needs no preparing.
  size_t rows;               // In a row group.
  size_t chunks;             // Whose sums are kept together.
  size_t depth;              // Of a range.

  // The memory holds these, in this order. Each is a multiple of a cache line.
  size_t panel_bytes;
  size_t padding_bytes;  // For a slab of a vector of weights that the matrix does not fill.
  size_t sums_bytes;
  size_t inputs_bytes;
};

// The most memory that a shard gains from, or 0 if the stack's is enough.
size_t UsefulWorkspaceBytes(const ProductCall& call);

// For at least kProductStackBytes of memory.
Blocking ChooseBlocking(const ProductCall& call, size_t rows, size_t chunks, size_t bytes);

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_PRODUCT_BLOCKING_H_
