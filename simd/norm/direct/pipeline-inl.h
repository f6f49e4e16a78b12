// The pipeline: takes evenly spaced rows through the row loops, a row group at a time.
//
// A row is a chain of long latencies: pivot, sums, square root, division. Each row loop is
// therefore run for the whole row group before the next, so that the rows' chains overlap.

#ifndef FUSENORM_SIMD_NORM_DIRECT_PIPELINE_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_PIPELINE_INL_H_

#include <algorithm>

#include "simd/norm/direct/row_loops-inl.h"
#include "simd/norm/paths-inl.h"

FUSENORM_BEGIN_TARGET

// Its rows are the call's rows, or the groups of one of them.
template <class T, class W>
struct Plan {
  size_t rows;
  size_t first_index;  // For ReportStatistics.
  size_t group_rows;   // In a row group.
  bool overlap;  // Whether to write each row group in the loop that reads the next, if it can.
  bool ring;     // Whether `kept` is scratch for one row group, which the next overwrites.
  Spaced<const T> x, residual, x_row;
  Spaced<T> kept, streamed, y;  // See Unread.
  Spaced<const W> weight, bias;
};

// A row whose statistics no Scale can hold, and so one that is almost never seen.
template <class T>
HWY_NOINLINE void WriteExtremeRow(NormCall call, size_t index, const T* s, T* y) {
  const size_t column = call.weight_cols == call.width ? 0 : index % call.groups * call.width;
  for (fusenorm_input* parameter : {&call.weight, &call.bias}) {
    if (parameter->data == nullptr) continue;
    parameter->data =
        static_cast<const char*>(parameter->data) + column * ElementBytes(parameter->type);
  }
  call.cols = call.weight_cols = call.width;
  call.groups = 1;
  call.x.data = s;
  call.x_scale = 1;
  call.x_bias = {};
  call.x_norm = 0;
  call.y.data = y;
  call.residual.data = call.sum.data = call.mean = call.inv_std = nullptr;
  GeneralRows(call, 0, 1);
}

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
class Pipeline {
 public:
  HWY_INLINE Pipeline(const NormCall& call, const Plan<T, W>& plan)
      : call_(call),
        plan_(plan),
        width_(call.width),
        inverse_width_(1 / static_cast<double>(static_cast<int64_t>(width_))) {}

  HWY_INLINE void Run() {
    if constexpr (!kStream && !kAdd && std::is_same_v<T, float> && std::is_same_v<W, float>) {
      if (plan_.rows == 1 && FetchWeightsOfOneRow(*call_.caches, width_ * sizeof(T)) &&
          width_ <= kLongestStatBlock) {
        return RunOneLongRow();
      }
    }
    Sinks<T, W> sinks{};
    size_t waiting = 0;  // Rows of the row group before that are still to be written, to `sinks`.
    for (size_t first = 0; first < plan_.rows; first += plan_.group_rows) {
      const size_t rows = std::min(plan_.group_rows, plan_.rows - first);
      const Sources<T> sources = SourcesFrom(first);
      if constexpr (kStream) ahead_ = AheadOf(sources);
      if constexpr (kAdd && !kCentred) {
        if (call_.x_norm != 0 && !FindFactorsOfX(sources, rows)) {
          GeneralRows(call_, plan_.first_index + first, plan_.first_index + first + rows);
          continue;
        }
      }
      ForEachStatBlock(0, rows, [&](const StatBlockOfRows& stat_block) FUSENORM_LAMBDA {
        if constexpr (kAdd && !kCentred) {
          if (call_.x_norm != 0)
            return Read<T, false, true, kStream, Addend::kNormalized>(sources, ahead_, stat_block,
                                                                      row_stats_);
        }
        if constexpr (kAdd) {
          if (ShiftsOrScalesX(call_))
            return ReadShifted<T, kCentred, kStream>(sources, ahead_, stat_block, row_stats_);
        }
        if constexpr (kCentred) FindPivots<T, kAdd>(sources, stat_block, row_stats_);
        if (waiting == 0)
          return Read<T, kCentred, kAdd, kStream>(sources, ahead_, stat_block, row_stats_);
        if constexpr (kCanOverlap<T, kAdd, kStream>) {
          WriteAndRead<T, W, kCentred, kAdd, kStream>(sinks, sources, ahead_, stat_block,
                                                      row_stats_);
        }
      });
      if (waiting > rows) WriteRows(sinks, rows, waiting);
      sinks = SinksFrom(first, sources);
      const size_t written = FindScales(sinks, first, rows);
      const bool more = first + rows < plan_.rows;
      waiting = kCanOverlap<T, kAdd, kStream> && plan_.overlap && more && written == 0 ? rows : 0;
      if (waiting == 0) WriteRows(sinks, written, rows);
    }
  }

 private:
  // Decoding's call. Summing leaves the second-level cache idle, so it fetches the half of the
  // weight that is written first.
  HWY_INLINE void RunOneLongRow() {
    const Sources<T> sources = SourcesFrom(0);
    const StatBlockOfRows stat_block = {0, 1, 0, width_, 0};
    if constexpr (kCentred) FindPivots<T, false>(sources, stat_block, row_stats_);
    Read<T, kCentred, false, true>(sources, {plan_.weight, {}, 0, width_ / 2 * sizeof(T)},
                                   stat_block, row_stats_);
    const Sinks<T, W> sinks = SinksFrom(0, sources);
    WriteRows(sinks, FindScales(sinks, 0, 1), 1);
  }

  HWY_INLINE Sources<T> SourcesFrom(size_t first) const {
    if constexpr (!kAdd) return {plan_.x.From(first), {}, {}, {}, {}, nullptr, 0};
    return {plan_.x.From(first),
            plan_.residual.From(first),
            plan_.kept.From(plan_.ring ? 0 : first),
            plan_.streamed.From(first),
            plan_.x_row.From(first),
            call_.x_norm != 0 ? x_factors_ : &call_.x_scale,
            call_.weight_offset == 0 ? -0.0f : call_.weight_offset};  // Adding -0 changes no bit.
  }

  // For x_norm. Returns false if one of them does not fit a float.
  HWY_NOINLINE bool FindFactorsOfX(const Sources<T>& sources, size_t rows) {
    size_t row = 0;
    ForEachStatBlock(0, rows, [&](const StatBlockOfRows& stat_block) FUSENORM_LAMBDA {
      Read<T, false, false, false>(sources, ahead_, stat_block, row_stats_);
    });
    if (width_ <= kLongestStatBlock) {
      row = row_stats_.FinishRows<false>(rows, 0, inverse_width_, inverse_width_, call_.eps);
    }
    for (size_t i = 0; i < row; ++i) x_factors_[i] = row_stats_.factor(i);
    for (; row < rows; ++row) {
      const double factor =
          InverseStd(MomentsOfRow(sources.x[row], row).m2 * inverse_width_, call_.eps);
      if (!FitsFloat(factor)) return false;
      x_factors_[row] = static_cast<float>(factor);
    }
    return true;
  }

  HWY_INLINE Sinks<T, W> SinksFrom(size_t first, const Sources<T>& sources) const {
    return {kAdd ? Spaced<const T>{sources.kept.data, sources.kept.stride} : sources.x,
            plan_.y.From(first), plan_.weight.From(first), plan_.bias.From(first)};
  }

  // The next row group, whose pivots are read first. A long row that is summed in the loop that
  // writes looks only a little way along itself.
  HWY_INLINE RowsAhead<T> AheadOf(const Sources<T>& sources) const {
    const bool near = kCanOverlap<T, kAdd, kStream> && plan_.overlap && plan_.group_rows == 1;
    return {sources.x, sources.residual, near ? 0 : plan_.group_rows,
            near ? FetchDistance(*call_.caches) : 0};
  }

  template <class Visitor>
  HWY_INLINE void ForEachStatBlock(size_t begin, size_t end, const Visitor& visit) const {
    StatBlockOfRows stat_block{begin, end, 0, 0, 0};
    do {
      stat_block.count = StatBlockLength(width_ - stat_block.column);
      visit(stat_block);
      stat_block.column += stat_block.count;
      stat_block.index += plan_.group_rows;
    } while (stat_block.column < width_);
  }

  // Two rows at a time where they have the same parameters.
  HWY_INLINE void WriteRows(const Sinks<T, W>& sinks, size_t begin, size_t end) const {
    if constexpr (!kStream) {
      const size_t paired =
          (sinks.weight.stride | sinks.bias.stride) == 0 ? (end - begin) / 2 * 2 : 0;
      if (paired != 0) WriteEach<2>(sinks, begin, begin + paired);
      begin += paired;
    }
    if (begin != end) WriteEach<1>(sinks, begin, end);
  }

  template <size_t kRows>
  HWY_INLINE void WriteEach(const Sinks<T, W>& sinks, size_t begin, size_t end) const {
    ForEachStatBlock(begin, end, [&](const StatBlockOfRows& stat_block) FUSENORM_LAMBDA {
      Write<T, W, kCentred, kStream, kRows>(sinks, ahead_, stat_block, row_stats_);
    });
  }

  HWY_INLINE Moments MomentsOfStatBlock(const T* s, size_t index, size_t count,
                                        double inverse_count) {
    return FinishStatBlock<kCentred>(s, count, inverse_count,
                                     kCentred ? row_stats_.pivot(index) : 0, row_stats_.sums(index),
                                     call_.eps);
  }

  HWY_INLINE Moments MomentsOfRow(const T* s, size_t row) {
    if (HWY_LIKELY(width_ <= kLongestStatBlock))
      return MomentsOfStatBlock(s, row, width_, inverse_width_);
    Moments moments{};
    ForEachStatBlock(row, row + 1, [&](const StatBlockOfRows& stat_block) FUSENORM_LAMBDA {
      moments = Merge(
          moments, MomentsOfStatBlock(s + stat_block.column, stat_block.index + row,
                                      stat_block.count, 1 / static_cast<double>(stat_block.count)));
    });
    return moments;
  }

  // Returns how many rows it had to write, which is up to the last extreme one.
  HWY_INLINE size_t FindScales(const Sinks<T, W>& sinks, size_t first, size_t rows) {
    const bool report = call_.mean != nullptr || call_.inv_std != nullptr;
    size_t row = 0;
    if (!report && width_ <= kLongestStatBlock) {
      row = row_stats_.FinishRows<kCentred>(rows, static_cast<double>(width_), inverse_width_,
                                            call_.PerValue(inverse_width_), call_.eps);
    }
    size_t written = 0;
    for (; row < rows; ++row) {
      const Moments moments = MomentsOfRow(sinks.s[row], row);
      const double factor = InverseStd(moments.m2 * call_.PerValue(inverse_width_), call_.eps);
      row_stats_.SetScale(
          row, kCentred ? RowScaleOf(moments, factor) : Scale{0, static_cast<float>(factor), 0});
      const size_t index = plan_.first_index + first + row;
      if (HWY_UNLIKELY(report)) ReportStatistics(call_, index, moments, factor);
      if (HWY_UNLIKELY(!FitsFloat(factor))) {
        WriteEach<1>(sinks, written, row);
        WriteExtremeRow(call_, index, sinks.s[row], sinks.y[row]);
        written = row + 1;
      }
    }
    return written;
  }

  const NormCall& call_;
  const Plan<T, W>& plan_;
  const size_t width_;
  const double inverse_width_;
  RowsAhead<T> ahead_;  // Set only when streaming.
  RowStats row_stats_;
  float x_factors_[kMaxStatBlocks];
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_DIRECT_PIPELINE_INL_H_
