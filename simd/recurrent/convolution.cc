// The short convolution, on a run of channels at a time, so that x is read in long pieces.

#include <algorithm>

#include "simd/recurrent/shared-inl.h"
#include "simd/vec/exp-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

constexpr size_t kRun = 512;

class Run {
 public:
  HWY_INLINE Run(const fusenorm_convolution_args& call, size_t first, size_t count)
      : call_(call), first_(first), count_(count) {
    for (size_t i = 0; i < call.taps; ++i) {
      window_[i] = values_[i];
      std::fill(weights_[i] + count, weights_[i] + RoundUp(count, kChunk), 0.0f);
      std::fill(values_[i] + (call.state != nullptr ? count : 0),
                values_[i] + RoundUp(count, kChunk), 0.0f);
    }
    Transpose(call.weights + first * call.taps, call.taps, count, call.taps, weights_[0], kRun);
    if (call.state != nullptr) LoadState(call.state + first * (call.taps - 1));
  }

  HWY_INLINE void Take(size_t token) {
    const InputElements x = InputElements(call_.x, token).From(first_);
    const OutputElements y = OutputElements(call_.y, token).From(first_);
    const size_t last = call_.taps - 1;
    ForEachChunk(count_, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      Prefetch(x.At(i), 2 * call_.x.stride, kChunk * sizeof(float));
      StoreChunk(x.Load(i, n), window_[last] + i);
      Chunk sum = LoadParameter(InputElements(call_.bias), first_ + i, n, /*absent=*/0, 0);
      for (size_t tap = 0; tap <= last; ++tap) {
        const Chunk weight = LoadChunk(weights_[tap] + i), value = LoadChunk(window_[tap] + i);
        sum = MakeChunk([&](size_t k)
                            FUSENORM_LAMBDA { return Fma(weight.v[k], value.v[k], sum.v[k]); });
      }
      if (call_.silu != 0)
        sum = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Silu(sum.v[k]); });
      y.Store(sum, i, n);
    });
    std::rotate(window_, window_ + 1, window_ + call_.taps);
  }

  HWY_INLINE void StoreState(float* state) const {
    const size_t kept = call_.taps - 1, whole = Interleaved();
    for (size_t i = 0; i < whole; i += kLanes) {
      hn::StoreInterleaved3(Widen(window_[0] + i), Widen(window_[1] + i), Widen(window_[2] + i), df,
                            state + 3 * i);
    }
    for (size_t i = whole; i < count_; ++i) {
      for (size_t tap = 0; tap < kept; ++tap) state[i * kept + tap] = window_[tap][i];
    }
  }

 private:
  // The channels whose state moves in vectors. Nearly every model has four taps.
  HWY_INLINE size_t Interleaved() const { return call_.taps == 4 ? count_ / kLanes * kLanes : 0; }

  HWY_INLINE void LoadState(const float* state) {
    const size_t kept = call_.taps - 1, whole = Interleaved();
    for (size_t i = 0; i < whole; i += kLanes) {
      Floats three[3];
      hn::LoadInterleaved3(df, state + 3 * i, three[0], three[1], three[2]);
      for (size_t tap = 0; tap < 3; ++tap) Narrow(three[tap], values_[tap] + i);
    }
    Transpose(state + whole * kept, kept, count_ - whole, kept, values_[0] + whole, kRun);
  }

  HWY_ALIGN float weights_[FUSENORM_MOST_TAPS][kRun];
  HWY_ALIGN float values_[FUSENORM_MOST_TAPS][kRun];
  float* window_[FUSENORM_MOST_TAPS];  // Rows of those, the oldest first.
  const fusenorm_convolution_args& call_;
  size_t first_;
  size_t count_;
};

}  // namespace

void Convolve(const fusenorm_convolution_args& call, Range chunks) {
  const size_t end = std::min(chunks.end * kChunk, call.channels);
  for (size_t first = chunks.begin * kChunk; first < end; first += kRun) {
    Run run(call, first, std::min(kRun, end - first));
    for (size_t token = 0; token < call.tokens; ++token) run.Take(token);
    if (call.next_state != nullptr) run.StoreState(call.next_state + first * (call.taps - 1));
  }
}

FUSENORM_END_TARGET
