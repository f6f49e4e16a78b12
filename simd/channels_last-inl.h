// Channels last: each lane follows one channel down the rows.
//
// One lane cannot be redone without its neighbours, so the sums about the pivot are taken in double
// from the start. Then no square overflows, and any of the block's values will do as the pivot.

#ifndef FUSENORM_SIMD_CHANNELS_LAST_INL_H_
#define FUSENORM_SIMD_CHANNELS_LAST_INL_H_

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "channel_output-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kTileChannels = 512;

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

// Sums about each channel's pivot, over one block of rows.
class ColumnSums {
 public:
  template <class T>
  HWY_NOINLINE void Take(const T* x, size_t stride, size_t rows, size_t channels) {
    for (size_t c = 0; c < channels; ++c) {
      pivot_[c] = ToFloat(x[c]);
      d_[c] = d2_[c] = 0;
    }
    // A band of rows is crossed with its sums in registers, while a later band is fetched: in the
    // order of memory if the rows are whole.
    constexpr size_t kBand = 8;
    constexpr size_t kWidth = 4 * kDoubles;
    const bool whole = stride == channels;
    const size_t ahead = kBand * stride * sizeof(T) + (whole ? 2048 : 0);
    for (size_t row = 0; row < rows; row += kBand, x += kBand * stride) {
      const size_t band = std::min(kBand, rows - row);
      size_t c = 0;
      for (; c + kWidth <= channels; c += kWidth) {
        AddBand<4>(DoubleTag(), x + c, stride, band, c, [&](size_t i) FUSENORM_LAMBDA {
          const size_t offset = whole ? c * kBand + i * kWidth : c + i * stride;
          Prefetch(x, ahead + offset * sizeof(T), kWidth * sizeof(T));
        });
      }
      for (; c < channels; ++c) {
        AddBand<1>(hn::CappedTag<double, 1>(), x + c, stride, band, c, NothingAlongside());
      }
    }
  }

  HWY_INLINE Moments moments(size_t c, double rows, double inverse_rows) const {
    Moments moments = MomentsOf({d_[c], d2_[c]}, static_cast<float>(pivot_[c]), rows, inverse_rows);
    if (!std::isfinite(moments.m2)) moments.m2 = std::numeric_limits<double>::quiet_NaN();
    return moments;
  }

 private:
  using DoubleTag = hn::ScalableTag<double>;
  static constexpr size_t kDoubles = hn::MaxLanes(DoubleTag());

  template <size_t kCount, class D, class T, class Fetch>
  HWY_INLINE void AddBand(D d, const T* x, size_t stride, size_t rows, size_t c,
                          const Fetch& fetch) {
    constexpr size_t kStep = hn::MaxLanes(D());
    hn::Vec<D> pivot[kCount], sum[kCount], squares[kCount];
    FUSENORM_UNROLL
    for (size_t k = 0; k < kCount; ++k) {
      pivot[k] = hn::LoadU(d, pivot_ + c + k * kStep);
      sum[k] = hn::LoadU(d, d_ + c + k * kStep);
      squares[k] = hn::LoadU(d, d2_ + c + k * kStep);
    }
    for (size_t row = 0; row < rows; ++row, x += stride) {
      fetch(row);
      FUSENORM_UNROLL
      for (size_t k = 0; k < kCount; ++k) {
        const auto wide = hn::PromoteTo(d, Widen(hn::Rebind<float, D>(), x + k * kStep));
        const auto deviation = hn::Sub(wide, pivot[k]);
        // A multiplier's unit does the addition, since the adders have the two steps before.
        sum[k] = hn::MulAdd(deviation, hn::Set(d, 1.0), sum[k]);
        squares[k] = hn::MulAdd(deviation, deviation, squares[k]);
      }
    }
    FUSENORM_UNROLL
    for (size_t k = 0; k < kCount; ++k) {
      hn::StoreU(sum[k], d, d_ + c + k * kStep);
      hn::StoreU(squares[k], d, d2_ + c + k * kStep);
    }
  }

  alignas(64) double pivot_[kTileChannels];
  alignas(64) double d_[kTileChannels];
  alignas(64) double d2_[kTileChannels];
};

inline void MeasureChannelsLast(const ChannelCall& call, Panel panel, size_t begin, size_t end,
                                Moments* moments) {
  std::fill_n(moments, panel.sets, Moments());
  ColumnSums sums;
  const auto measure = [&](const Tile& tile) FUSENORM_LAMBDA {
    VisitFloat(call.x.type, [&]<class T>(T) {
      sums.Take(static_cast<const T*>(call.x.data) + tile.offset, call.channels, tile.rows,
                tile.channels);
    });
    const auto rows = static_cast<double>(tile.rows);
    for (size_t c = 0; c < tile.channels; ++c) {
      Moments& set = moments[(tile.first + c) / call.set_channels];
      set = Merge(set, sums.moments(c, rows, 1 / rows));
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

#endif  // FUSENORM_SIMD_CHANNELS_LAST_INL_H_
