// Cuts a Tile into the pieces that a kernel's registers hold.

#ifndef FUSENORM_SIMD_MATMUL_PIECES_INL_H_
#define FUSENORM_SIMD_MATMUL_PIECES_INL_H_

#include <algorithm>

#include "simd/matmul/matmul.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET

struct Piece {
  const std::byte* panel;  // Where the tile's range of depth starts.
  Range rows;
  Range depth;
  float* sums;  // Of its first row; the others follow kChunk apart.
  bool resume;
  Lookahead ahead;  // Steps with each chunk of depth.
};

// Calls visit(piece), for panels of kCols. Rows that outnumber kMostRows take turns over a little
// depth, so that all but the first find the weights in the first-level cache.
template <size_t kCols, size_t kMostRows, class Visitor>
HWY_INLINE void ForEachPiece(const Tile& tile, const Visitor& visit) {
  const size_t shares = DivCeil(tile.rows, kMostRows);
  const size_t rows = DivCeil(tile.rows, shares);
  const size_t turn = shares > 1 ? 8 * kChunk : tile.depth;
  const std::byte* panel = tile.weights;
  for (size_t chunk = 0; chunk < tile.chunks; ++chunk) {
    for (size_t r = 0; r < tile.rows; ++r) {
      Prefetch(tile.y, r * tile.y_stride + chunk * tile.y_bytes, tile.y_bytes);
    }
    for (size_t col = 0; col < kChunk; col += kCols, panel += tile.panel_stride) {
      for (size_t k = 0; k < tile.depth; k += turn) {
        const uintptr_t ahead =
            reinterpret_cast<uintptr_t>(panel) + tile.ahead + k / kChunk * tile.ahead_bytes;
        for (size_t r = 0; r < tile.rows; r += rows) {
          visit(Piece{.panel = panel,
                      .rows = {r, std::min(r + rows, tile.rows)},
                      .depth = {k, std::min(k + turn, tile.depth)},
                      .sums = tile.sums + (chunk * tile.rows + r) * kChunk + col,
                      .resume = tile.resume || k > 0,
                      .ahead = {ahead, r == 0 ? tile.ahead_bytes : 0}});
        }
      }
    }
  }
}

// What the kernels of quantized weights share.

template <size_t kRows, class Visitor>
HWY_INLINE void ForEachSum(const Visitor& visit) {
  FUSENORM_UNROLL
  for (size_t i = 0; i < kRows * kPanelVectors; ++i) visit(i / kPanelVectors, i % kPanelVectors);
}

template <size_t kRows>
HWY_INLINE void LoadSums(const Piece& piece, Floats (&sums)[kRows][kPanelVectors]) {
  ForEachSum<kRows>([&](size_t r, size_t v) FUSENORM_LAMBDA {
    sums[r][v] = piece.resume ? hn::Load(df, piece.sums + r * kChunk + v * kLanes) : hn::Zero(df);
  });
}

template <size_t kRows>
HWY_INLINE void StoreSums(const Floats (&sums)[kRows][kPanelVectors], const Piece& piece) {
  ForEachSum<kRows>([&](size_t r, size_t v) FUSENORM_LAMBDA {
    hn::Store(sums[r][v], df, piece.sums + r * kChunk + v * kLanes);
  });
}

HWY_INLINE void FetchChunk(Lookahead& ahead) {
  Prefetch(reinterpret_cast<const void*>(ahead.address), 0, ahead.step);
  ahead.address += ahead.step;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_MATMUL_PIECES_INL_H_
