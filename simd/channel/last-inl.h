// Channels last: each lane follows one channel down the rows.

#ifndef FUSENORM_SIMD_CHANNEL_LAST_INL_H_
#define FUSENORM_SIMD_CHANNEL_LAST_INL_H_

#include <algorithm>
#include <numeric>

#include "simd/channel/output-inl.h"
#include "simd/stats/columns-inl.h"

FUSENORM_BEGIN_TARGET

// Rows [begin, end) and some consecutive channels of a panel.
struct Tile {
  size_t offset;  // In the tensor, of the first value.
  size_t rows;
  size_t first;  // Channel, counted from the panel's.
  size_t channels;
};

template <class Visitor>
HWY_INLINE void ForEachTile(const ChannelCall& call, Panel panel, size_t begin, size_t end,
                            const Visitor& visit) {
  const size_t offset = (panel.sample * call.spatial + begin) * call.channels + panel.channel;
  const size_t channels = panel.sets * call.set_channels;
  for (size_t first = 0; first < channels; first += kTileChannels) {
    visit(Tile{offset + first, end - begin, first, std::min(kTileChannels, channels - first)});
  }
}

inline void MeasureChannelsLast(const ChannelCall& call, Panel panel, size_t begin, size_t end,
                                Moments* moments) {
  std::fill_n(moments, panel.sets, Moments());
  const auto measure = [&](const Tile& tile) FUSENORM_LAMBDA {
    Moments columns[kTileChannels];
    VisitFloat(call.x.type, [&]<class T>(T) {
      const T* x = static_cast<const T*>(call.x.data) + tile.offset;
      MeasureColumns(x, call.channels, tile.rows, tile.channels, call.eps, columns);
    });
    for (size_t c = 0; c < tile.channels; ++c) {
      Moments& set = moments[(tile.first + c) / call.set_channels];
      set = Merge(set, columns[c]);
    }
  };
  for (; begin < end; begin += kBlock) {
    ForEachTile(call, panel, begin, std::min(begin + kBlock, end), measure);
  }
}

struct ColumnScales {
  // The last chunk reads past the channels, into zeros.
  alignas(64) float mean[kTileChannels + kChunk] = {};
  alignas(64) float factor[kTileChannels + kChunk] = {};
  alignas(64) float shift[kTileChannels + kChunk] = {};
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

inline void ApplyChannelsLast(const ChannelCall& call, Panel panel, size_t begin, size_t end,
                              const Moments* moments) {
  ColumnScales scales;
  ForEachTile(call, panel, begin, end, [&](const Tile& tile) FUSENORM_LAMBDA {
    const auto channel = [&](size_t c) FUSENORM_LAMBDA {
      const size_t in_panel = tile.first + c;
      return ChannelScale(call, panel.channel + in_panel, moments[in_panel / call.set_channels]);
    };
    // Whole rows are contiguous, so several can count as one that has no ragged end, or a rarer
    // one.
    const bool whole = tile.channels == call.channels;
    const size_t period = whole ? std::min(std::lcm(tile.channels, kChunk),
                                           kTileChannels / tile.channels * tile.channels)
                                : tile.channels;
    bool any_extreme = false;
    for (size_t c = 0; c < tile.channels; ++c) {
      const ChannelScale one = channel(c);
      const Scale scale = one.scale();
      any_extreme |= one.extreme();
      for (size_t i = c; i < period; i += tile.channels) {
        scales.mean[i] = scale.mean;
        scales.factor[i] = scale.factor;
        scales.shift[i] = scale.shift;
      }
    }
    const InputElements x = InputElements(call.x).From(tile.offset);
    const OutputElements y = OutputElements(call.y).From(tile.offset);
    if (!any_extreme) {
      const size_t stride = whole ? period : call.channels;
      return WriteColumns(call, x, y, tile.rows * tile.channels, period, stride, scales);
    }
    for (size_t offset = 0; offset < tile.rows * call.channels; offset += call.channels) {
      float row[kTileChannels];
      for (size_t c = 0; c < tile.channels; ++c) {
        const ChannelScale one = channel(c);
        row[c] = one.extreme() ? one.Exact(x.Value(offset + c)) : x.Value(offset + c);
      }
      WriteColumns(call, {row, FUSENORM_F32}, y.From(offset), tile.channels, period, 0, scales);
    }
  });
  if (call.stream) hwy::FlushStream();
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_CHANNEL_LAST_INL_H_
