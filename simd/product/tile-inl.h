// What the tiles of every kernel share: their loops over rows and registers, and their fetching.

#ifndef FUSENORM_SIMD_PRODUCT_TILE_INL_H_
#define FUSENORM_SIMD_PRODUCT_TILE_INL_H_

#include <type_traits>

#include "simd/product/product.h"
#include "simd/vec/memory-inl.h"
#include "simd/vec/registers-inl.h"
#include "simd/vec/row_lanes-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kSlabChunks = kSlab / kChunk;
// A tile is this many vectors of outputs wide.
inline constexpr size_t kTileVectors = kLanes >= 8 ? 2 : 4;

// How a target multiplies a panel of codes.
struct CodeTile {
  size_t rows;
  size_t vectors;   // Of the panel's, so many are summed together.
  bool holds_sums;  // In registers, from span to span.
};

// What most targets' dot products have in common.
struct UnsignedCodes {
  static constexpr bool kSigned = false;

  // What a sum starts from.
  template <int32_t kValue>
  static HWY_INLINE Ints Constant() {
    return hn::Set(di, kValue);
  }
  // Times a scale of x.
  template <class Cell>
  static HWY_INLINE Floats Scaled(Floats unit, const Cell& scale) {
    return hn::Mul(unit, hn::BitCast(df, scale.Spread()));
  }
};

HWY_INLINE Floats& SumAt(float* sums, size_t row, size_t vector = 0) {
  return *reinterpret_cast<Floats*>(sums + row * kChunk + vector * kLanes);
}

// Calls visit.operator()<rows>(first_row) for each tile. The last two share what is left, since a
// small tile waits for its own results.
template <size_t kMost, class Visitor>
HWY_INLINE void ForEachTile(size_t rows, const Visitor& visit) {
  for (size_t first = 0, count = 0; first < rows; first += count) {
    const size_t left = rows - first;
    count = left >= 2 * kMost ? kMost : left > kMost ? (left + 1) / 2 : left;
    WithRows<kMost>(
        count, [&]<size_t kRows>() FUSENORM_LAMBDA { visit.template operator()<kRows>(first); });
  }
}

HWY_INLINE Words LoadWords(const std::byte* bytes) {
  return hn::LoadU(du, reinterpret_cast<const uint32_t*>(bytes));
}

// The four bytes there, in every lane.
HWY_INLINE Words Broadcast(const void* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return hn::Set(du, word);
}

// Where the sum of one output and one of `rows` of x is kept.
HWY_INLINE float* SumOf(float* sums, size_t rows, size_t row, size_t output) {
  return sums + (output / kChunk * rows + row) * kChunk + output % kChunk;
}

// Share `index` of kShares, of kRuns runs of kBytes that lie `apart`. Fetches are spread thinly
// over a loop: in a burst they stall it, and then leave memory idle, which has cost up to half the
// speed.
template <size_t kBytes, size_t kRuns, size_t kShares>
HWY_INLINE void FetchShare(uintptr_t address, size_t apart, size_t index) {
  constexpr size_t kLines = DivCeil(kBytes, kCacheLineBytes),
                   kMost = DivCeil(kRuns * kLines, kShares);
  const size_t first = DivCeil(index * kRuns * kLines, kShares);
  const size_t end = DivCeil((index + 1) * kRuns * kLines, kShares);
  FUSENORM_UNROLL
  for (size_t i = 0; i < kMost; ++i) {
    const size_t line = first + i;
    if (line < end) Prefetch(address + line / kLines * apart + line % kLines * kCacheLineBytes);
  }
  // Or GCC would move them together again. With no operand, it would also clobber memory.
  asm volatile("" : : "i"(0));
}

// Part `index` of kParts of a chunk's fetching.
template <size_t kBytes, size_t kParts = 1>
HWY_INLINE void FetchChunk(Fetch& fetch, size_t index = 0) {
  FetchShare<kBytes, 1, kParts>(fetch.address, 0, index);
  if (index + 1 == kParts) fetch.address += fetch.pace;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TILE_INL_H_
