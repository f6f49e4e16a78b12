// The row loops: each takes every row of a row group through one inner loop. They are functions of
// their own, so that each has all the registers, and so that pipelines of several kinds share them.

#ifndef FUSENORM_SIMD_NORM_DIRECT_ROW_LOOPS_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_ROW_LOOPS_INL_H_

#include "simd/norm/direct/inner_loops-inl.h"
#include "simd/norm/direct/row_stats-inl.h"

FUSENORM_BEGIN_TARGET

template <class T>
struct Spaced {
  T* data;
  size_t stride;  // Elements from one row to the next.
  HWY_INLINE T* operator[](size_t row) const { return data + row * stride; }
  HWY_INLINE Spaced From(size_t row) const { return {(*this)[row], stride}; }
};

// The rows [begin, end) of a row group, and one stat block of each.
struct StatBlockOfRows {
  size_t begin;
  size_t end;
  size_t column;
  size_t count;
  size_t index;  // In RowStats, of this stat block of the row group's first row.
};

// Where a row group's rows are read from, and where their sums go; see Unread.
template <class T>
struct Sources {
  Spaced<const T> x, residual;
  Spaced<T> kept, streamed;
  Spaced<const T> x_row;
  const float* x_scales;  // One for all rows if they are kShifted, and one each if kNormalized.
  float weight_offset;

  template <bool kAdd, bool kStream, Addend kAddend = Addend::kPlain>
  HWY_INLINE Unread<T> At(size_t row, size_t column) const {
    if constexpr (!kAdd) return {x[row] + column, nullptr, nullptr, nullptr, nullptr, 1, 0};
    return {x[row] + column,
            residual[row] + column,
            kept[row] + column,
            kStream && streamed.data != nullptr ? streamed[row] + column : nullptr,
            kAddend != Addend::kPlain && x_row.data != nullptr ? x_row[row] + column : nullptr,
            kAddend == Addend::kPlain ? 1 : x_scales[kAddend == Addend::kShifted ? 0 : row],
            weight_offset};
  }
};

// What a streaming pipeline fetches during a row group's loops: the rows `distance` after its
// sources, and a further `bytes`. They need not exist.
template <class T>
struct RowsAhead {
  Spaced<const T> x, residual;
  size_t distance;
  size_t bytes;

  HWY_INLINE InputAhead<T> At(size_t row, size_t column) const {
    const auto address = [&](Spaced<const T> rows) FUSENORM_LAMBDA {
      return reinterpret_cast<uintptr_t>(rows.data) +
             ((row + distance) * rows.stride + column) * sizeof(T) + bytes;
    };
    return {address(x), residual.data == nullptr ? 0 : address(residual)};
  }
};

// What a row group's rows are written from and to.
template <class T, class W>
struct Sinks {
  Spaced<const T> s;
  Spaced<T> y;
  Spaced<const W> weight, bias;

  HWY_INLINE Unwritten<T> At(size_t row, size_t column, const RowStats& row_stats) const {
    return {s[row] + column, y[row] + column, row_stats.scale(row)};
  }
  HWY_INLINE Parameters<W> ParametersAt(size_t row, size_t column) const {
    const bool ones = static_cast<const void*>(weight.data) == kOnes<T>.data();
    return {weight[row] + column, bias[row] + column, ones ? 0 : SIZE_MAX};
  }
};

template <class T, bool kAdd, Addend kAddend = Addend::kPlain>
HWY_INLINE void FindPivots(const Sources<T>& sources, const StatBlockOfRows& stat_block,
                           RowStats& row_stats) {
  for (size_t row = stat_block.begin; row < stat_block.end; ++row) {
    const Unread<T> unread = sources.template At<kAdd, false, kAddend>(row, stat_block.column);
    row_stats.pivot(stat_block.index + row) =
        kAdd ? PivotOf<T>(RoundedSum<T, kAddend>{unread}) : PivotOf<T>(PlainSource<T>{unread.x});
  }
}

template <class T, bool kCentred, bool kAdd, bool kStream, Addend kAddend = Addend::kPlain>
HWY_NOINLINE void Read(const Sources<T>& from, const RowsAhead<T>& ahead,
                       const StatBlockOfRows& rows, RowStats& row_stats) {
  const Sources<T> sources = from;
  const StatBlockOfRows stat_block = rows;
  for (size_t row = stat_block.begin; row < stat_block.end; ++row) {
    const float pivot = kCentred ? row_stats.pivot(stat_block.index + row) : 0;
    const InputAhead<T> input_ahead = kStream ? ahead.At(row, stat_block.column) : InputAhead<T>();
    const auto fetch = [&](size_t i) FUSENORM_LAMBDA {
      if constexpr (kStream) input_ahead.Fetch(i / 2, kChunk / 2);
    };
    const Unread<T> unread = sources.template At<kAdd, kStream, kAddend>(row, stat_block.column);
    SubtractingUnless<kCentred, kAddend == Addend::kPlain>(
        pivot == 0, [&]<bool kSubtract>() FUSENORM_LAMBDA {
          row_stats.SetSums(
              stat_block.index + row,
              ReadStatBlock<kCentred, kSubtract, kAdd, kStream, kRunsAtOnce<T, kStream>, kAddend>(
                  unread, pivot, stat_block.count, fetch));
        });
  }
}

// FindPivots and Read, for an add with x_bias or x_scale.
template <class T, bool kCentred, bool kStream>
HWY_NOINLINE void ReadShifted(const Sources<T>& sources, const RowsAhead<T>& ahead,
                              const StatBlockOfRows& rows, RowStats& row_stats) {
  if constexpr (kCentred) FindPivots<T, true, Addend::kShifted>(sources, rows, row_stats);
  Read<T, kCentred, true, kStream, Addend::kShifted>(sources, ahead, rows, row_stats);
}

template <class T, class W, bool kCentred, bool kStream, size_t kRows>
HWY_NOINLINE void Write(const Sinks<T, W>& to, const RowsAhead<T>& ahead,
                        const StatBlockOfRows& rows, const RowStats& row_stats) {
  const Sinks<T, W> sinks = to;
  const StatBlockOfRows stat_block = rows;
  for (size_t row = stat_block.begin; row < stat_block.end; row += kRows) {
    Unwritten<T> together[kRows];
    bool zero = true;
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      together[r] = sinks.At(row + r, stat_block.column, row_stats);
      zero &= together[r].scale.mean == 0;
    }
    const InputAhead<T> input_ahead = kStream ? ahead.At(row, stat_block.column) : InputAhead<T>();
    SubtractingUnless<kCentred, std::is_same_v<T, W>>(zero, [&]<bool kSubtract>() FUSENORM_LAMBDA {
      WriteStatBlocks<kCentred, kSubtract, kStream, kRows>(
          together, sinks.ParametersAt(row, stat_block.column), input_ahead, stat_block.count);
    });
  }
}

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
HWY_NOINLINE void WriteAndRead(const Sinks<T, W>& to, const Sources<T>& from,
                               const RowsAhead<T>& ahead, const StatBlockOfRows& rows,
                               RowStats& row_stats) {
  const Sinks<T, W> sinks = to;
  const Sources<T> sources = from;
  const StatBlockOfRows stat_block = rows;
  for (size_t row = stat_block.begin; row < stat_block.end; ++row) {
    const float pivot = kCentred ? row_stats.pivot(stat_block.index + row) : 0;
    const Unwritten<T> earlier = sinks.At(row, stat_block.column, row_stats);
    const Unread<T> later = sources.template At<kAdd, kStream>(row, stat_block.column);
    const InputAhead<T> input_ahead = kStream ? ahead.At(row, stat_block.column) : InputAhead<T>();
    const bool zero = pivot == 0 && earlier.scale.mean == 0;
    SubtractingUnless<kCentred, std::is_same_v<T, W>>(zero, [&]<bool kSubtract>() FUSENORM_LAMBDA {
      row_stats.SetSums(stat_block.index + row,
                        WriteAndReadStatBlock<kCentred, kSubtract, kAdd, kStream>(
                            earlier, sinks.ParametersAt(row, stat_block.column), later, pivot,
                            input_ahead, stat_block.count));
    });
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_DIRECT_ROW_LOOPS_INL_H_
