// The matrix product: tiles over L2 blocks for many rows, and plain streaming for one.

#include "simd/matmul/matmul.h"

#include <algorithm>

#include "simd/vec/activation-inl.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// Panels that stay in L2 while every row passes over them, beside the next ones on their way in.
constexpr size_t kL2BlockBytes = 128 << 10;
// With one row, this many panels at once hide the latency of a multiply-add and keep the hardware
// prefetcher busy.
constexpr size_t kStreams = 4;
// Fetching ahead by hand gains 2% on 16-bit weights, which take more instructions a byte, and
// nothing on float32.
constexpr size_t kStreamAheadBytes = 512;

// Turns one panel's sums, [count, kPanelCols], into outputs from `row` on.
template <Activation kActivation>
void Finish(const MatmulCall& call, const float* sums, size_t row, size_t count, size_t panel) {
  const size_t width = call.gated ? kPanelCols / 2 : kPanelCols;
  const size_t cols = std::min(width, call.cols - panel * width);
  const size_t stride = call.y_stride;
  const bool gated = call.gated;
  const float cap = call.cap;
  const float* bias = call.bias == nullptr ? nullptr : call.bias + panel * kPanelCols;
  for (size_t c = 0; c < cols; c += kLanes) {
    const Floats shift = bias == nullptr ? hn::Zero(df) : hn::LoadU(df, bias + c);
    const Floats up_shift = bias != nullptr && gated ? hn::LoadU(df, bias + width + c) : shift;
    float* y = call.y + row * stride + panel * width + c;
    for (size_t r = 0; r < count; ++r) {
      const float* sum = sums + r * kPanelCols + c;
      Floats value = Activate<kActivation>(hn::Add(hn::LoadU(df, sum), shift), cap);
      if (gated) value = hn::Mul(value, hn::Add(hn::LoadU(df, sum + width), up_shift));
      StoreUpTo(value, y + r * stride, cols - c);
    }
  }
}

using Finisher = decltype(&Finish<Activation::kNone>);
constexpr Finisher kFinishers[] = {Finish<Activation::kGelu>,      Finish<Activation::kGeluTanh>,
                                   Finish<Activation::kQuickGelu>, Finish<Activation::kSilu>,
                                   Finish<Activation::kRelu>,      Finish<Activation::kSoftCap>,
                                   Finish<Activation::kNone>};

// One row times kCount panels that are `apart` elements from each other.
template <size_t kCount, class T>
HWY_NOINLINE void Stream(const float* x, const T* panels, size_t apart, size_t depth, float* sums) {
  Floats acc[kCount * kPanelVectors];
  FUSENORM_UNROLL
  for (Floats& sum : acc) sum = hn::Zero(df);
  for (size_t k = 0; k < depth; ++k, panels += kPanelCols) {
    const Floats input = hn::Set(df, x[k]);
    FUSENORM_UNROLL
    for (size_t s = 0; s < kCount; ++s) {
      const T* from = panels + s * apart;
      if (sizeof(T) == 2) Fetch(reinterpret_cast<uintptr_t>(from) + kStreamAheadBytes);
      Floats w[kPanelVectors];
      WidenPanelRow(from, w);
      FUSENORM_UNROLL
      for (size_t v = 0; v < kPanelVectors; ++v) {
        acc[s * kPanelVectors + v] = Fma(input, w[v], acc[s * kPanelVectors + v]);
      }
    }
  }
  FUSENORM_UNROLL
  for (size_t v = 0; v < kCount * kPanelVectors; ++v) hn::StoreU(acc[v], df, sums + v * kLanes);
}

// Cuts the panels into runs and reads those side by side, so that each stream is long.
template <class T>
void MultiplyOneRow(const MatmulCall& call, const T* weights, size_t first, size_t end) {
  constexpr decltype(&Stream<1, T>) kByCount[kStreams] = {Stream<1, T>, Stream<2, T>, Stream<3, T>,
                                                          Stream<4, T>};
  const Finisher finish = kFinishers[static_cast<size_t>(call.activation)];
  const size_t panel_size = call.depth * kPanelCols;
  const size_t run = hwy::DivCeil(end - first, kStreams);
  HWY_ALIGN float sums[kStreams * kPanelCols];
  for (size_t panel = first; panel < first + run; ++panel) {
    const size_t count = hwy::DivCeil(end - panel, run);
    kByCount[count - 1](call.x, weights + panel * panel_size, run * panel_size, call.depth, sums);
    for (size_t s = 0; s < count; ++s) finish(call, sums + s * kPanelCols, 0, 1, panel + s * run);
  }
}

template <class T>
void MultiplyAs(const MatmulCall& call, size_t first, size_t end) {
  const T* weights = static_cast<const T*>(call.weights);
  if (call.rows == 1) return MultiplyOneRow(call, weights, first, end);

  const Finisher finish = kFinishers[static_cast<size_t>(call.activation)];
  const size_t panel_size = call.depth * kPanelCols;
  const size_t l2_block = std::max<size_t>(1, kL2BlockBytes / (panel_size * sizeof(T)));
  const size_t tiles = (call.rows + kTileRows - 1) / kTileRows;
  HWY_ALIGN float sums[kTileRows * kPanelCols];
  for (size_t begin = first; begin < end; begin += l2_block) {
    const size_t stop = std::min(end, begin + l2_block);
    // The tiles of this L2 block share the fetching of the next.
    Lookahead ahead{reinterpret_cast<uintptr_t>(weights + stop * panel_size),
                    (kPanelCols * sizeof(T) + tiles - 1) / tiles};
    for (size_t row = 0; row < call.rows; row += kTileRows) {
      const size_t count = std::min(kTileRows, call.rows - row);
      const float* rows[kTileRows];
      for (size_t r = 0; r < count; ++r) rows[r] = call.x + (row + r) * call.x_stride;
      for (size_t panel = begin; panel < stop; ++panel) {
        MultiplyTile(count, rows, weights + panel * panel_size, call.depth, ahead, sums,
                     kPanelCols);
        ahead.address += ahead.step * call.depth;
        finish(call, sums, row, count, panel);
      }
    }
  }
}

void Multiply(const MatmulCall& call, size_t first_panel, size_t end_panel) {
  if (call.type == FUSENORM_F32) return MultiplyAs<float>(call, first_panel, end_panel);
  if (call.type == FUSENORM_BF16) return MultiplyAs<Bf16>(call, first_panel, end_panel);
  MultiplyAs<F16>(call, first_panel, end_panel);
}

}  // namespace

const MatmulKernels kMatmulKernels = {kLanes, kPanelCols, Multiply};

FUSENORM_END_TARGET
