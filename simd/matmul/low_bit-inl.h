// The kernel for weights of 4 to 6 bits and Q8_0 inputs. Codes are widened in registers. As for
// Q8_0, each group's sum is an exact integer, so every target gives the same bits.

#ifndef FUSENORM_SIMD_MATMUL_LOW_BIT_INL_H_
#define FUSENORM_SIMD_MATMUL_LOW_BIT_INL_H_

#include <utility>

#include "simd/matmul/low_bit_layout-inl.h"
#include "simd/matmul/pieces-inl.h"
#include "simd/quant/q8_0.h"

FUSENORM_BEGIN_TARGET

template <class Step>
class LowBitKernel {
  using Block = typename Step::Block;
  static constexpr size_t kGroups = kChunk / Block::kGroup;  // In a chunk.
  static constexpr bool kMinimums = decltype(Step::scales)::kMinimums;
  static constexpr size_t kMostRows = kLanes == 16 ? 6 : kLanes == 8 ? 4 : 3;

  // One quant block of one row of x. A tile's are [quant blocks, rows].
  struct Prepared {
    int8_t codes[kChunk];
    float scale;
    union {
      int32_t starts[kGroups];  // What subtracts kOffset from each weight of a group.
      float less;               // Minus the sum of the values, which a minimum multiplies.
    };
  };

  static void Prepare(const void* values, Range inputs, size_t row, size_t rows, std::byte* tile) {
    const auto* from = static_cast<const QuantBlockQ8_0*>(values);
    Prepared* to = reinterpret_cast<Prepared*>(tile) + inputs.begin / kChunk * rows + row;
    for (size_t i = inputs.begin; i < inputs.end; i += kChunk, ++from, to += rows) {
      const F16 half{from->scale};
      const float scale = hn::GetLane(Widen(hn::CappedTag<float, 1>(), &half));
      to->scale = scale;
      std::memcpy(to->codes, from->codes, kChunk);
      FUSENORM_UNROLL
      for (size_t g = 0; g < kGroups; ++g) {
        const int32_t sum = SumOfCodes<Block::kGroup>(from->codes + g * Block::kGroup);
        if constexpr (kMinimums) {
          to->less = static_cast<float>(-sum) * scale;
        } else {
          to->starts[g] = -sum * Block::kOffset;
        }
      }
    }
  }

  // Adds group kGroup of one of the step's chunks to the sums.
  template <size_t kGroup, size_t kRows, size_t... kDots>
  static HWY_INLINE void AddGroup(const Step& step, size_t chunk, const Prepared* x,
                                  Floats (&sums)[kRows][kPanelVectors],
                                  std::index_sequence<kDots...> /*dots*/) {
    SmallDot<Block::kBits> dots[kRows][kPanelVectors];
    const auto add = [&]<size_t kDot>() FUSENORM_LAMBDA {
      constexpr size_t kInChunk = kGroup * sizeof...(kDots) + kDot;
      Ints weights[kPanelVectors];
      FUSENORM_UNROLL
      for (size_t v = 0; v < kPanelVectors; ++v)
        weights[v] = step.planes[chunk].template Load<kInChunk>(v * kLanes);
      ForEachSum<kRows>([&](size_t r, size_t v) FUSENORM_LAMBDA {
        dots[r][v].template Add<kDot, sizeof...(kDots), !kMinimums>(
            weights[v], x[r].codes + 4 * kInChunk, x[r].starts[kGroup]);
      });
    };
    (add.template operator()<kDots>(), ...);
    FUSENORM_UNROLL
    for (size_t v = 0; v < kPanelVectors; ++v) {
      const Floats scales = step.scales.Scale(chunk * kGroups + kGroup, v * kLanes);
      FUSENORM_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        const Floats scale = hn::Mul(scales, hn::Set(df, x[r].scale));
        sums[r][v] = Fma(hn::ConvertTo(df, dots[r][v].sum()), scale, sums[r][v]);
      }
      if constexpr (kMinimums) {
        const Floats minimums = step.scales.Minimum(chunk, v * kLanes);
        FUSENORM_UNROLL
        for (size_t r = 0; r < kRows; ++r)
          sums[r][v] = Fma(minimums, hn::Set(df, x[r].less), sums[r][v]);
      }
    }
  }

  template <size_t kRows>
  static HWY_INLINE void MultiplyPiece(const Tile& tile, const Piece& piece) {
    if constexpr (kRows > 1) {
      if (piece.rows.size() < kRows) return MultiplyPiece<kRows - 1>(tile, piece);
    }
    Floats sums[kRows][kPanelVectors];
    LoadSums(piece, sums);
    const size_t first = piece.depth.begin / kChunk, end = piece.depth.end / kChunk;
    const auto* x =
        reinterpret_cast<const Prepared*>(tile.inputs) + first * tile.rows + piece.rows.begin;
    Lookahead ahead = piece.ahead;
    for (size_t chunk = first; chunk < end; ++chunk, x += tile.rows) {
      FetchChunk(ahead);
      const Step& step = reinterpret_cast<const Step*>(piece.panel)[chunk / Step::kChunks];
      constexpr auto kDots = std::make_index_sequence<Block::kGroup / 4>();
      AddGroup<0>(step, chunk % Step::kChunks, x, sums, kDots);
      if constexpr (kGroups > 1) AddGroup<1>(step, chunk % Step::kChunks, x, sums, kDots);
    }
    StoreSums(sums, piece);
  }

  static void Multiply(const Tile& given) {
    const Tile tile = given;  // Which no store can change.
    ForEachPiece<kPanelCols, kMostRows>(
        tile, [&](const Piece& piece) FUSENORM_LAMBDA { MultiplyPiece<kMostRows>(tile, piece); });
  }

 public:
  static constexpr ProductKernel kKernel = {.name = FUSENORM_TARGET_NAME,
                                            .input_type = FUSENORM_Q8_0,
                                            .panel_rows = kPanelCols,
                                            .tile_rows = kMostRows,
                                            .pack = Step::Pack,
                                            .unpack = Step::Unpack,
                                            .widen = WidenLowBit<Block>,
                                            .prepare = Prepare,
                                            .prepared_bytes = sizeof(Prepared),
                                            .multiply = Multiply};
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_MATMUL_LOW_BIT_INL_H_
