// Channels last: each lane follows one channel down the rows.

#ifndef FUSENORM_SIMD_CHANNEL_LAST_INL_H_
#define FUSENORM_SIMD_CHANNEL_LAST_INL_H_

#include <algorithm>
#include <cstring>
#include <numeric>

#include "simd/channel/output-inl.h"
#include "simd/stats/columns-inl.h"

FUSENORM_BEGIN_TARGET

// Rows [begin, end) and some consecutive channels of a set range.
struct ColumnRange {
  size_t offset;  // In the tensor, of the first value.
  size_t rows;
  size_t first;  // Channel, counted from the set range's.
  size_t channels;
};

template <class Visitor>
HWY_INLINE void ForEachColumnRange(const ChannelCall& call, SetRange set_range, size_t begin,
                                   size_t end, const Visitor& visit) {
  const size_t offset =
      (set_range.sample * call.spatial + begin) * call.channels + set_range.channel;
  const size_t channels = set_range.sets * call.set_channels;
  for (size_t first = 0; first < channels; first += kMaxColumns) {
    visit(ColumnRange{offset + first, end - begin, first, std::min(kMaxColumns, channels - first)});
  }
}

inline void MeasureChannelsLast(const ChannelCall& call, SetRange set_range, size_t begin,
                                size_t end, Moments* moments) {
  std::fill_n(moments, set_range.sets, Moments());
  const auto measure = [&](const ColumnRange& range) FUSENORM_LAMBDA {
    Moments columns[kMaxColumns];
    VisitFloat(call.x.type, [&]<class T>(T) {
      const T* x = static_cast<const T*>(call.x.data) + range.offset;
      MeasureColumns(x, call.channels, range.rows, range.channels, call.eps, *call.caches, columns);
    });
    for (size_t c = 0; c < range.channels; ++c) {
      Moments& set = moments[(range.first + c) / call.set_channels];
      set = Merge(set, columns[c]);
    }
  };
  for (; begin < end; begin += kStatBlock) {
    ForEachColumnRange(call, set_range, begin, std::min(begin + kStatBlock, end), measure);
  }
}

struct ColumnScales {
  // The last chunk reads past the channels, into zeros.
  alignas(64) float mean[kMaxColumns + kChunk] = {};
  alignas(64) float factor[kMaxColumns + kChunk] = {};
  alignas(64) float shift[kMaxColumns + kChunk] = {};
};

// Writes `count` values, in runs of `period` that are `stride` apart.
inline HWY_NOINLINE void WriteColumns(const ChannelCall& call, InputElements x, OutputElements y,
                                      size_t count, size_t period, size_t stride,
                                      const ColumnScales& scales) {
  const auto scaled = [&](size_t i, Floats v) FUSENORM_LAMBDA {
    return Normalized<true>(v, Widen(scales.mean + i), Widen(scales.factor + i),
                            Widen(scales.shift + i));
  };
  for (size_t done = 0, offset = 0; done < count; done += period, offset += stride) {
    WriteChannels(call, x.From(offset), y.From(offset), std::min(period, count - done), scaled);
  }
}

// WriteColumns for a column range in which `count` columns are extreme. A band of rows is written
// as usual, and then those columns again, from values that were taken first since y may be x.
template <class ChannelAt>
HWY_NOINLINE void WriteWithExtremes(const ChannelCall& call, const ColumnRange& range,
                                    const ColumnScales& scales, const uint16_t* extremes,
                                    size_t count, const ChannelAt& channel_at) {
  static constexpr size_t kRoom = 2 * kMaxColumns;
  float exact[kRoom];
  ChannelCall in_cache = call;
  in_cache.stream = false;
  const size_t bytes = ElementBytes(call.y.type);
  for (size_t first = 0; first < range.rows; first += kRoom / count) {
    const size_t rows = std::min(kRoom / count, range.rows - first);
    const InputElements x = InputElements(call.x).From(range.offset + first * call.channels);
    const OutputElements y = OutputElements(call.y).From(range.offset + first * call.channels);
    for (size_t k = 0; k < count; ++k) {
      const ChannelScale channel = channel_at(extremes[k]);
      for (size_t r = 0; r < rows; ++r)
        exact[k * rows + r] = channel.Exact(x.Value(r * call.channels + extremes[k]));
    }
    WriteColumns(in_cache, x, y, rows * range.channels, range.channels, call.channels, scales);
    const OutputElements finished(exact, call.y.type);  // No wider than what it replaces.
    WriteChannels(in_cache, {exact, FUSENORM_F32}, finished, count * rows,
                  [](size_t, Floats v) FUSENORM_LAMBDA { return v; });
    for (size_t k = 0; k < count; ++k) {
      for (size_t r = 0; r < rows; ++r)
        std::memcpy(y.At(r * call.channels + extremes[k]), finished.At(k * rows + r), bytes);
    }
  }
}

inline void ApplyChannelsLast(const ChannelCall& call, SetRange set_range, size_t begin, size_t end,
                              const Moments* moments) {
  ColumnScales scales;
  ForEachColumnRange(call, set_range, begin, end, [&](const ColumnRange& range) FUSENORM_LAMBDA {
    const auto channel = [&](size_t c) FUSENORM_LAMBDA {
      const size_t in_sets = range.first + c;
      return ChannelScale(call, set_range.channel + in_sets, moments[in_sets / call.set_channels]);
    };
    // Whole rows are contiguous, so several can count as one that has no ragged end, or a rarer
    // one.
    const bool whole = range.channels == call.channels;
    const size_t period = whole ? std::min(std::lcm(range.channels, kChunk),
                                           kMaxColumns / range.channels * range.channels)
                                : range.channels;
    uint16_t extremes[kMaxColumns];
    size_t extreme_count = 0;
    for (size_t c = 0; c < range.channels; ++c) {
      const ChannelScale one = channel(c);
      const Scale scale = one.scale();
      if (one.extreme()) extremes[extreme_count++] = static_cast<uint16_t>(c);
      for (size_t i = c; i < period; i += range.channels) {
        scales.mean[i] = scale.mean;
        scales.factor[i] = scale.factor;
        scales.shift[i] = scale.shift;
      }
    }
    if (extreme_count != 0)
      return WriteWithExtremes(call, range, scales, extremes, extreme_count, channel);
    WriteColumns(call, InputElements(call.x).From(range.offset),
                 OutputElements(call.y).From(range.offset), range.rows * range.channels, period,
                 whole ? period : call.channels, scales);
  });
  if (call.stream) hwy::FlushStream();
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_CHANNEL_LAST_INL_H_
