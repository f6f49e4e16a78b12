// The GroupNorm, InstanceNorm and BatchNorm kernels, as the layer above sees them.

#ifndef FUSENORM_SIMD_CHANNEL_CHANNELS_H_
#define FUSENORM_SIMD_CHANNEL_CHANNELS_H_

#include <cstddef>

#include "fusenorm/fusenorm.h"
#include "simd/dispatch/caches.h"
#include "simd/dispatch/target.h"
#include "simd/stats/welford.h"

namespace fusenorm::simd {

// A set is the values that share statistics: `set_channels` consecutive channels of one sample or,
// for BatchNorm, of every sample.
struct ChannelCall : fusenorm_channel_args {
  size_t set_channels = 1;
  size_t set_samples = 1;
  const Caches* caches = nullptr;  // What the loops are planned for.
  bool stream = false;             // As in NormCall.
};

// Consecutive sets that are read together: one if channels are first. If channels are last, each
// loop crosses them all, and `begin` and `end` below count rows of channels rather than values.
struct SetRange {
  size_t sample;  // The first.
  size_t channel;
  size_t sets;
};
inline constexpr size_t kMaxSets = 512;

struct ChannelKernels {
  struct Layout {
    // Writes moments[set] for the part [begin, end) of each set.
    void (*measure)(const ChannelCall& call, SetRange set_range, size_t begin, size_t end,
                    Moments* moments);
    // Writes y for that part, given the moments of the whole sets.
    void (*apply)(const ChannelCall& call, SetRange set_range, size_t begin, size_t end,
                  const Moments* moments);
  };
  Layout first;
  Layout last;
};

FUSENORM_DECLARE_KERNELS(ChannelKernels)

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_CHANNEL_CHANNELS_H_
