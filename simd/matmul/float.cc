// The product with float weights: tiles over L2 blocks for many rows, and plain streaming for one.

#include <algorithm>

#include "simd/matmul/float_layout-inl.h"
#include "simd/matmul/matmul.h"
#include "simd/vec/activation-inl.h"
#include "simd/vec/partial-inl.h"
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
  const bool gated = call.weights->gated;
  const size_t outputs = call.weights->outputs;
  const size_t width = gated ? kPanelCols / 2 : kPanelCols;
  const size_t cols = std::min(width, outputs - panel * width);
  const size_t stride = call.y_stride / sizeof(float);
  const float cap = call.cap;
  const float* bias = call.bias == nullptr ? nullptr : call.bias + panel * width;
  for (size_t c = 0; c < cols; c += kLanes) {
    const Floats shift = bias == nullptr ? hn::Zero(df) : LoadUpTo(bias + c, cols - c);
    const Floats up_shift =
        bias != nullptr && gated ? LoadUpTo(bias + outputs + c, cols - c) : shift;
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

HWY_INLINE const float* RowOfX(const MatmulCall& call, size_t row) {
  return reinterpret_cast<const float*>(static_cast<const char*>(call.x) + row * call.x_stride);
}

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
      if (sizeof(T) == 2) Prefetch(reinterpret_cast<uintptr_t>(from) + kStreamAheadBytes);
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
  const size_t depth = call.weights->inputs;
  const size_t panel_size = depth * kPanelCols;
  const size_t run = hwy::DivCeil(end - first, kStreams);
  HWY_ALIGN float sums[kStreams * kPanelCols];
  for (size_t panel = first; panel < first + run; ++panel) {
    const size_t count = hwy::DivCeil(end - panel, run);
    kByCount[count - 1](RowOfX(call, 0), weights + panel * panel_size, run * panel_size, depth,
                        sums);
    for (size_t s = 0; s < count; ++s) finish(call, sums + s * kPanelCols, 0, 1, panel + s * run);
  }
}

template <class T>
void Multiply(const MatmulCall& call, size_t first, size_t end) {
  const T* weights = reinterpret_cast<const T*>(call.weights->data);
  if (call.rows == 1) return MultiplyOneRow(call, weights, first, end);

  const Finisher finish = kFinishers[static_cast<size_t>(call.activation)];
  const size_t depth = call.weights->inputs;
  const size_t panel_size = depth * kPanelCols;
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
      for (size_t r = 0; r < count; ++r) rows[r] = RowOfX(call, row + r);
      for (size_t panel = begin; panel < stop; ++panel) {
        MultiplyTile(count, rows, weights + panel * panel_size, depth, ahead, sums, kPanelCols);
        ahead.address += ahead.step * depth;
        finish(call, sums, row, count, panel);
      }
    }
  }
}

template <size_t kCols>
const ProductKernel& KernelFor(fusenorm_type type) {
  return VisitFloat(type, [type]<class T>(T) -> const ProductKernel& {
    using Layout = FloatLayout<T, kCols>;
    static const ProductKernel kKernel = {.weight_type = type,
                                          .input_type = FUSENORM_F32,
                                          .panel_rows = kCols,
                                          .packed_bytes = Layout::PackedBytes,
                                          .pack = Layout::Pack,
                                          .read_row = Layout::ReadRow,
                                          .multiply = kCols == 1 ? nullptr : &Multiply<T>};
    return kKernel;
  });
}

}  // namespace

const MatmulKernels kMatmulKernels = {.product = KernelFor<kPanelCols>, .table = KernelFor<1>};

FUSENORM_END_TARGET
