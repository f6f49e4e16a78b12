// The kernel for float weights. A panel is [inputs, kPanelCols], and each column a row of the
// matrix.

#include <algorithm>
#include <type_traits>

#include "simd/matmul/parts-inl.h"
#include "simd/matmul/pieces-inl.h"
#include "simd/vec/chunk-inl.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// The row's weights follow each other kPanelCols apart.
template <class T>
T* RowStart(const PackedMatrix& matrix, size_t row) {
  size_t col = row % kPanelCols;
  if constexpr (std::is_same_v<T, Bf16>) {  // See WidenPanelRow.
    const size_t in_pair = col % (2 * kLanes);
    col += in_pair % kLanes * 2 + in_pair / kLanes - in_pair;
  }
  return reinterpret_cast<T*>(matrix.data) + row / kPanelCols * kPanelCols * matrix.inputs + col;
}

template <class T>
void Pack(const PackedMatrix& matrix, size_t row, Range inputs, const void* values) {
  T* to = RowStart<T>(matrix, row) + inputs.begin * kPanelCols;
  for (size_t i = 0; i < inputs.size(); ++i) to[i * kPanelCols] = static_cast<const T*>(values)[i];
}

template <class T>
void Unpack(const PackedMatrix& matrix, size_t row, Range inputs, void* values) {
  const T* from = RowStart<T>(matrix, row) + inputs.begin * kPanelCols;
  for (size_t i = 0; i < inputs.size(); ++i) static_cast<T*>(values)[i] = from[i * kPanelCols];
}

// A lone row has too few sums in one panel to hide the latency of a multiply-add, unless the panel
// takes a cache line a step. So it reads a chunk's panels side by side.
template <class T>
HWY_NOINLINE void MultiplyOneRow(const Tile& tile) {
  constexpr size_t kPanels = kChunk / kPanelCols;
  const auto* x = reinterpret_cast<const float*>(tile.inputs);
  const size_t apart = tile.panel_stride / sizeof(T);
  for (size_t chunk = 0; chunk < tile.chunks; ++chunk) {
    const T* weights = reinterpret_cast<const T*>(tile.weights) + chunk * kPanels * apart;
    float* sums = tile.sums + chunk * kChunk;
    Chunk acc = MakeChunk([&](size_t v) FUSENORM_LAMBDA {
      return tile.resume ? hn::Load(df, sums + v * kLanes) : hn::Zero(df);
    });
    // Memory comes fastest in order, so this is the next chunk's weights if panels are side by
    // side.
    const size_t ahead = kPanels == 1 ? tile.ahead : kPanels * tile.panel_stride;
    for (size_t k = 0, depth = tile.depth; k < depth; ++k) {
      Prefetch(weights + k * kChunk, ahead, kChunk * sizeof(T));
      const Floats input = hn::Set(df, x[k]);
      FUSENORM_UNROLL
      for (size_t p = 0; p < kPanels; ++p) {
        Floats w[kPanelVectors];
        WidenPanelRow(weights + p * apart + k * kPanelCols, w);
        FUSENORM_UNROLL
        for (size_t v = 0; v < kPanelVectors; ++v) {
          acc.v[p * kPanelVectors + v] = Fma(input, w[v], acc.v[p * kPanelVectors + v]);
        }
      }
    }
    StoreChunk(acc, sums);
  }
}

template <class T>
void Multiply(const Tile& tile) {
  if (tile.rows == 1) return MultiplyOneRow<T>(tile);
  const Strided<const float> x{reinterpret_cast<const float*>(tile.inputs),
                               tile.input_stride / sizeof(float)};
  ForEachPiece<kPanelCols, kTileRows>(tile, [&](const Piece& piece) FUSENORM_LAMBDA {
    Lookahead ahead{piece.ahead.address, DivCeil(piece.ahead.step, kChunk)};
    MultiplyTile(piece.rows.size(), x.From(piece.rows.begin, piece.depth.begin),
                 reinterpret_cast<const T*>(piece.panel) + piece.depth.begin * kPanelCols,
                 piece.depth.size(), ahead, {piece.sums, kChunk}, piece.resume);
  });
}

template <class T>
constexpr ProductKernel kKernel = {.name = FUSENORM_TARGET_NAME,
                                   .input_type = FUSENORM_F32,
                                   .panel_rows = kPanelCols,
                                   .tile_rows = kTileRows,
                                   .pack = Pack<T>,
                                   .unpack = Unpack<T>,
                                   .widen = nullptr,
                                   .prepare = nullptr,
                                   .prepared_bytes = kChunk * sizeof(float),
                                   .multiply = Multiply<T>};

}  // namespace

const ProductKernel& FloatKernel(fusenorm_type type) {
  return *VisitFloat(type, []<class T>(T) { return &kKernel<T>; });
}

FUSENORM_END_TARGET
