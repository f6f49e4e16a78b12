// The kernel for Q8_0 weights and inputs. A quant block's sum is an exact integer, and the product
// of its two scales is exact too, so one multiply-add gives the same bits on every target.

#include "simd/quant/q8_0.h"

#include <algorithm>
#include <cstring>

#include "simd/matmul/matmul.h"
#include "simd/matmul/pieces-inl.h"
#include "simd/vec/int8_dot-inl.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// Rows whose integer and float sums fit the registers. On AVX2 a fourth gains more than its spills
// cost.
constexpr size_t kMostRows = kLanes == 16 ? 6 : kLanes == 8 ? 4 : 3;
constexpr size_t kDots = kChunk / kDotDepth;  // In a quant block.

// One quant block of each of a panel's rows.
struct PanelStep {
  F16 scales[kPanelCols];
  int8_t codes[kDots][kPanelCols][kDotDepth];  // Plus kWeightOffset.
};
static_assert(sizeof(PanelStep) == kPanelCols * sizeof(QuantBlockQ8_0));

// One quant block of one row of x. A tile's are [quant blocks, rows].
struct Prepared {
  DotInput codes[kChunk];
  float scale;
  int32_t start;  // What cancels kWeightOffset.
};

PanelStep* StepAt(const PackedMatrix& matrix, size_t row, size_t input) {
  return reinterpret_cast<PanelStep*>(matrix.data) +
         (row / kPanelCols * matrix.inputs + input) / kChunk;
}

// Adds kWeightOffset to a quant block's codes, or takes it away again.
HWY_INLINE void FlipOffset(int8_t* codes) {
  for (size_t i = 0; i < kChunk; ++i) codes[i] = static_cast<int8_t>(codes[i] ^ kWeightOffset);
}

void Pack(const PackedMatrix& matrix, size_t row, Range inputs, const void* values) {
  PanelStep* step = StepAt(matrix, row, inputs.begin);
  const size_t col = row % kPanelCols;
  for (size_t i = 0; i < inputs.size() / kChunk; ++i, ++step) {
    QuantBlockQ8_0 from = static_cast<const QuantBlockQ8_0*>(values)[i];
    FlipOffset(from.codes);
    step->scales[col].bits = from.scale;
    for (size_t dot = 0; dot < kDots; ++dot) {
      std::memcpy(step->codes[dot][col], from.codes + dot * kDotDepth, kDotDepth);
    }
  }
}

void Unpack(const PackedMatrix& matrix, size_t row, Range inputs, void* values) {
  const PanelStep* step = StepAt(matrix, row, inputs.begin);
  const size_t col = row % kPanelCols;
  for (size_t i = 0; i < inputs.size() / kChunk; ++i, ++step) {
    QuantBlockQ8_0& to = static_cast<QuantBlockQ8_0*>(values)[i];
    to.scale = step->scales[col].bits;
    for (size_t dot = 0; dot < kDots; ++dot) {
      std::memcpy(to.codes + dot * kDotDepth, step->codes[dot][col], kDotDepth);
    }
    FlipOffset(to.codes);
  }
}

void Prepare(const void* values, Range inputs, size_t row, size_t rows, std::byte* tile) {
  const auto* from = static_cast<const QuantBlockQ8_0*>(values);
  Prepared* to = reinterpret_cast<Prepared*>(tile) + inputs.begin / kChunk * rows + row;
  for (size_t i = inputs.begin; i < inputs.end; i += kChunk, ++from, to += rows) {
    const F16 scale{from->scale};
    to->scale = hn::GetLane(Widen(hn::CappedTag<float, 1>(), &scale));
    if constexpr (sizeof(DotInput) == 1) {
      std::memcpy(to->codes, from->codes, kChunk);
    } else {
      FUSENORM_UNROLL
      for (size_t k = 0; k < kChunk; k += kLanes * kDotDepth) {
        hn::StoreU(LoadDotWeights(from->codes + k), di, reinterpret_cast<int32_t*>(to->codes + k));
      }
    }
    if constexpr (kWeightOffset != 0) to->start = -SumOfCodes<kChunk>(from->codes) * kWeightOffset;
  }
}

template <size_t kRows>
HWY_INLINE void MultiplyPiece(const Tile& tile, const Piece& piece) {
  Floats sums[kRows][kPanelVectors];
  LoadSums(piece, sums);
  const size_t first = piece.depth.begin / kChunk;
  const auto* x =
      reinterpret_cast<const Prepared*>(tile.inputs) + first * tile.rows + piece.rows.begin;
  const auto* steps = reinterpret_cast<const PanelStep*>(piece.panel) + first;
  Lookahead ahead = piece.ahead;
  for (const PanelStep& step : std::span(steps, piece.depth.size() / kChunk)) {
    FetchChunk(ahead);
    Ints dots[kRows][kPanelVectors];
    ForEachSum<kRows>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      dots[r][v] = hn::Set(di, kWeightOffset == 0 ? 0 : x[r].start);
    });
    FUSENORM_UNROLL
    for (size_t dot = 0; dot < kDots; ++dot) {
      ForEachSum<kRows>([&](size_t r, size_t v) FUSENORM_LAMBDA {
        dots[r][v] = AddDot(dots[r][v], LoadDotWeights(step.codes[dot][v * kLanes]),
                            BroadcastDotInputs(x[r].codes + dot * kDotDepth));
      });
    }
    ForEachSum<kRows>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      const Floats scale = hn::Mul(Widen(step.scales + v * kLanes), hn::Set(df, x[r].scale));
      sums[r][v] = Fma(hn::ConvertTo(df, dots[r][v]), scale, sums[r][v]);
    });
    x += tile.rows;
  }
  StoreSums(sums, piece);
}

template <size_t kRows = kMostRows>
HWY_INLINE void MultiplyAnyPiece(const Tile& tile, const Piece& piece) {
  if constexpr (kRows > 1) {
    if (piece.rows.size() < kRows) return MultiplyAnyPiece<kRows - 1>(tile, piece);
  }
  MultiplyPiece<kRows>(tile, piece);
}

void Multiply(const Tile& given) {
  const Tile tile = given;  // Which no store can change.
  ForEachPiece<kPanelCols, kMostRows>(
      tile, [&](const Piece& piece) FUSENORM_LAMBDA { MultiplyAnyPiece(tile, piece); });
}

}  // namespace

const Int8Kernels kInt8Kernels = {.q8_0 = {.name = FUSENORM_TARGET_NAME,
                                           .input_type = FUSENORM_Q8_0,
                                           .panel_rows = kPanelCols,
                                           .tile_rows = kMostRows,
                                           .pack = Pack,
                                           .unpack = Unpack,
                                           .widen = nullptr,
                                           .prepare = Prepare,
                                           .prepared_bytes = sizeof(Prepared),
                                           .multiply = Multiply}};

FUSENORM_END_TARGET
