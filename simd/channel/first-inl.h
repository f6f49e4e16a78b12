// Channels first: a set is one run of memory in each of its samples, and is summed as a row is.

#ifndef FUSENORM_SIMD_CHANNEL_FIRST_INL_H_
#define FUSENORM_SIMD_CHANNEL_FIRST_INL_H_

#include <algorithm>

#include "simd/channel/output-inl.h"

FUSENORM_BEGIN_TARGET

// Splits the values [begin, end) of a set at each multiple of `period`, which divides the set's
// length in one sample. Calls visit(offset in the tensor, offset within that length, count).
template <class Visitor>
HWY_INLINE void ForEachRunOfSet(const ChannelCall& call, SetRange set_range, size_t begin,
                                size_t end, size_t period, const Visitor& visit) {
  const size_t length = call.set_channels * call.spatial;
  size_t sample = set_range.sample + begin / length;
  size_t within = begin % length;
  for (size_t count = period - within % period; begin < end; begin += count, count = period) {
    count = std::min(count, end - begin);
    visit((sample * call.channels + set_range.channel) * call.spatial + within, within, count);
    within += count;
    if (within == length) {
      within = 0;
      ++sample;
    }
  }
}

template <class T>
HWY_NOINLINE Moments MergeRun(Moments moments, const T* x, size_t count, float eps) {
  for (size_t i = 0, n = 0; i < count; i += n) {
    n = StatBlockLength(count - i);
    moments = Merge(moments, StatBlockMoments<true>(x + i, n, eps));
  }
  return moments;
}

inline void MeasureChannelsFirst(const ChannelCall& call, SetRange set_range, size_t begin,
                                 size_t end, Moments* moments) {
  *moments = {};
  ForEachRunOfSet(call, set_range, begin, end, call.set_channels * call.spatial,
                  [&](size_t offset, size_t, size_t count) FUSENORM_LAMBDA {
                    *moments = VisitFloat(call.x.type, [&]<class T>(T) {
                      return MergeRun(*moments, static_cast<const T*>(call.x.data) + offset, count,
                                      call.eps);
                    });
                  });
}

inline HWY_NOINLINE void WriteOneChannel(const ChannelCall& call, InputElements x, OutputElements y,
                                         size_t count, Scale scale) {
  const Floats mean = hn::Set(df, scale.mean);
  const Floats factor = hn::Set(df, scale.factor);
  const Floats shift = hn::Set(df, scale.shift);
  WriteChannels(call, x, y, count, [&](size_t, Floats v) FUSENORM_LAMBDA {
    return Normalized<true>(v, mean, factor, shift);
  });
}

inline void ApplyChannelsFirst(const ChannelCall& call, SetRange set_range, size_t begin,
                               size_t end, const Moments* moments) {
  const auto write = [&](size_t offset, size_t within, size_t count) FUSENORM_LAMBDA {
    const ChannelScale channel(call, set_range.channel + within / call.spatial, *moments);
    const InputElements x = InputElements(call.x).From(offset);
    const OutputElements y = OutputElements(call.y).From(offset);
    if (!channel.extreme()) return WriteOneChannel(call, x, y, count, channel.scale());
    for (size_t i = 0; i < count; i += kChunk) {
      float exact[kChunk];
      const size_t n = std::min(kChunk, count - i);
      for (size_t k = 0; k < n; ++k) exact[k] = channel.Exact(x.Value(i + k));
      WriteOneChannel(call, {exact, FUSENORM_F32}, y.From(i), n, kNoScale);
    }
  };
  ForEachRunOfSet(call, set_range, begin, end, call.spatial, write);
  if (call.stream) hwy::FlushStream();
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_CHANNEL_FIRST_INL_H_
