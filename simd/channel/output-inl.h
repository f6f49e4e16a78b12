// The output stage of the channel norms, for both layouts.

#ifndef FUSENORM_SIMD_CHANNEL_OUTPUT_INL_H_
#define FUSENORM_SIMD_CHANNEL_OUTPUT_INL_H_

#include <hwy/cache_control.h>

#include <cmath>

#include "simd/channel/channels.h"
#include "simd/stats/stat_block-inl.h"
#include "simd/vec/chunk-inl.h"
#include "simd/vec/exp-inl.h"

FUSENORM_BEGIN_TARGET

// A channel has one weight and one bias, so they fold into its Scale, and Normalized gives y.
class ChannelScale {
 public:
  HWY_INLINE ChannelScale(const ChannelCall& call, size_t channel, const Moments& moments)
      : moments_(moments) {
    const InputElements weight(call.weight);
    const InputElements bias(call.bias);
    const double inverse_std = InverseStd(moments.m2 / moments.count, call.eps);
    factor_ = weight.present() ? inverse_std * weight.Value(channel) : inverse_std;
    if (bias.present()) bias_ = bias.Value(channel);
    // A factor that is small because its weight is, as in a pruned network, needs only to be a
    // normal float. A given mean can be far enough from x for their difference to overflow.
    const bool small_weight =
        inverse_std > 0x1p-60 && std::fabs(factor_) >= 0x1p-126 && std::fabs(factor_) < 1;
    extreme_ = !(FitsFloat(factor_) || small_weight) || std::fabs(moments.mean()) > 0x1p100;
  }

  HWY_INLINE bool extreme() const { return extreme_; }

  // An extreme channel's values go through Exact, and then through a scale that changes nothing.
  HWY_INLINE Scale scale() const {
    return extreme() ? kNoScale : ScaleOf(moments_, factor_, bias_);
  }
  HWY_INLINE float Exact(float x) const { return ExactlyScaled(x, moments_, factor_, bias_); }

 private:
  const Moments& moments_;
  double factor_;
  double bias_ = -0.0;
  bool extreme_;
};

// Writes y for `count` values of x. scaled(i, vector of x at i) gives the vector before any SiLU.
template <class Scaled>
HWY_INLINE void WriteChannels(const ChannelCall& call, InputElements x, OutputElements y,
                              size_t count, const Scaled& scaled) {
  const size_t distance = FetchDistance(*call.caches);
  const bool silu = call.silu != 0;
  const bool stream = call.stream && reinterpret_cast<uintptr_t>(y.At(0)) % kStreamAlignment == 0;
  const auto write = [&](InputElements from, OutputElements to, bool with_silu,
                         bool streaming) FUSENORM_LAMBDA {
    ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      Chunk v = from.Load(i, n);
      v = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return scaled(i + k * kLanes, v.v[k]); });
      if (with_silu) v = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Silu(v.v[k]); });
      if (streaming && n == kChunk) {
        Prefetch(from.At(i), distance, kChunk * sizeof(float));
        return to.Stream(v, i);
      }
      to.Store(v, i, n);
    });
  };
  // The usual call gets a copy of the loop in which every branch has folded away.
  if (x.type() == FUSENORM_F32 && y.type() == FUSENORM_F32 && !silu && !stream) {
    return write({x.At(0), FUSENORM_F32}, {y.At(0), FUSENORM_F32}, false, false);
  }
  write(x, y, silu, stream);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_CHANNEL_OUTPUT_INL_H_
