// Normalizes a strip of evenly spaced rows, a batch at a time.
//
// A row is a chain of long latencies: pivot, sums, square root, division. Each step is therefore
// taken for the whole batch before the next, so that the rows' chains overlap.

#ifndef FUSENORM_SIMD_STRIP_INL_H_
#define FUSENORM_SIMD_STRIP_INL_H_

#include <algorithm>

#include "batch-inl.h"
#include "norm_paths.h"
#include "sweep-inl.h"

FUSENORM_BEGIN_TARGET

template <class T>
struct Spaced {
  T* data = nullptr;
  size_t step = 0;  // Elements from one row to the next.
  HWY_INLINE T* operator[](size_t row) const { return data + row * step; }
  HWY_INLINE Spaced From(size_t row) const { return {(*this)[row], step}; }
};

// In cache, 16-bit rows are bound by arithmetic, and gain more from being written two at a time.
template <class T>
inline constexpr bool kOverlapsInCache = sizeof(T) == 4;

// Its rows are the call's rows, or the groups of one of them.
template <class T, class W>
struct Strip {
  size_t rows = 0;
  size_t first_index = 0;  // For ReportStatistics.
  size_t batch = 1;        // Rows.
  bool overlap = false;    // Whether to write each batch in the sweep that reads the next.
  bool ring = false;       // Whether `kept` is scratch for one batch, which the next overwrites.
  Spaced<const T> x, residual;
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
  call.y.data = y;
  call.residual.data = call.sum.data = call.mean = call.inv_std = nullptr;
  TiledRows(call, 0, 1);
}

// The steps below take the rows [begin, end) of a batch, and one block of each. They are functions
// of their own, so that each loop has all the registers, and so that strips of several kinds share
// them.
struct BlockOfRows {
  size_t begin;
  size_t end;
  size_t column;
  size_t count;
  size_t index;  // In Batch, of this block of the batch's first row.
};

// Where a batch's rows are read from, and where their sums go; see Unread.
template <class T>
struct Sources {
  Spaced<const T> x, residual;
  Spaced<T> kept, streamed;

  template <bool kAdd, bool kStream>
  HWY_INLINE Unread<T> At(size_t row, size_t column) const {
    if constexpr (!kAdd) return {x[row] + column, nullptr, nullptr, nullptr};
    return {x[row] + column, residual[row] + column, kept[row] + column,
            kStream && streamed.data != nullptr ? streamed[row] + column : nullptr};
  }
};

// What a batch's rows are written from and to.
template <class T, class W>
struct Sinks {
  Spaced<const T> s;
  Spaced<T> y;
  Spaced<const W> weight, bias;

  HWY_INLINE Unwritten<T> At(size_t row, size_t column, const Batch& batch) const {
    return {s[row] + column, y[row] + column, batch.scale(row)};
  }
  HWY_INLINE Parameters<W> ParametersAt(size_t row, size_t column) const {
    return {weight[row] + column, bias[row] + column};
  }
};

template <class T, bool kAdd>
HWY_INLINE void FindPivots(const Sources<T>& sources, const BlockOfRows& block, Batch& batch) {
  for (size_t row = block.begin; row < block.end; ++row) {
    const T* x = sources.x[row] + block.column;
    batch.pivot(block.index + row) =
        kAdd ? PivotOf<T>(RoundedSum<T>{x, sources.residual[row] + block.column})
             : PivotOf<T>(PlainSource<T>{x});
  }
}

template <class T, bool kCentred, bool kAdd, bool kStream>
HWY_NOINLINE void Read(const Sources<T>& from, const BlockOfRows& rows, Batch& batch) {
  const Sources<T> sources = from;
  const BlockOfRows block = rows;
  for (size_t row = block.begin; row < block.end; ++row) {
    const float pivot = kCentred ? batch.pivot(block.index + row) : 0;
    batch.SetSums(block.index + row, ReadBlock<kCentred, kAdd, kStream>(
                                         sources.template At<kAdd, kStream>(row, block.column),
                                         pivot, block.count, NothingAlongside()));
  }
}

template <class T, class W, bool kCentred, bool kStream, size_t kRows>
HWY_NOINLINE void Write(const Sinks<T, W>& to, const BlockOfRows& rows, const Batch& batch) {
  const Sinks<T, W> sinks = to;
  const BlockOfRows block = rows;
  for (size_t row = block.begin; row < block.end; row += kRows) {
    Unwritten<T> together[kRows];
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) together[r] = sinks.At(row + r, block.column, batch);
    WriteBlocks<kCentred, kStream, kRows>(together, sinks.ParametersAt(row, block.column),
                                          block.count);
  }
}

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
HWY_NOINLINE void WriteAndRead(const Sinks<T, W>& to, const Sources<T>& from,
                               const BlockOfRows& rows, Batch& batch) {
  const Sinks<T, W> sinks = to;
  const Sources<T> sources = from;
  const BlockOfRows block = rows;
  for (size_t row = block.begin; row < block.end; ++row) {
    const float pivot = kCentred ? batch.pivot(block.index + row) : 0;
    batch.SetSums(block.index + row,
                  WriteAndReadBlock<kCentred, kAdd, kStream>(
                      sinks.At(row, block.column, batch), sinks.ParametersAt(row, block.column),
                      sources.template At<kAdd, kStream>(row, block.column), pivot, block.count));
  }
}

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
class StripNormalizer {
 public:
  HWY_INLINE StripNormalizer(const NormCall& call, const Strip<T, W>& strip)
      : call_(call),
        strip_(strip),
        width_(call.width),
        inverse_width_(1 / static_cast<double>(static_cast<int64_t>(width_))) {}

  HWY_INLINE void Run() {
    Sinks<T, W> sinks;
    size_t waiting = 0;  // Rows of the batch before that are still to be written, to `sinks`.
    for (size_t first = 0; first < strip_.rows; first += strip_.batch) {
      const size_t rows = std::min(strip_.batch, strip_.rows - first);
      const Sources<T> sources = SourcesFrom(first);
      ForEachBlock(0, rows, [&](const BlockOfRows& block) FUSENORM_LAMBDA {
        if constexpr (kCentred) FindPivots<T, kAdd>(sources, block, batch_);
        if (waiting == 0) return Read<T, kCentred, kAdd, kStream>(sources, block, batch_);
        if constexpr (kCanOverlap) {
          WriteAndRead<T, W, kCentred, kAdd, kStream>(sinks, sources, block, batch_);
        }
      });
      if (waiting > rows) WriteRows(sinks, rows, waiting);
      sinks = SinksFrom(first, sources);
      const size_t written = FindScales(sinks, first, rows);
      const bool more = first + rows < strip_.rows;
      waiting = kCanOverlap && strip_.overlap && more && written == 0 ? rows : 0;
      if (waiting == 0) WriteRows(sinks, written, rows);
    }
  }

 private:
  static constexpr bool kCanOverlap = kStream || kOverlapsInCache<T>;

  HWY_INLINE Sources<T> SourcesFrom(size_t first) const {
    if constexpr (!kAdd) return {strip_.x.From(first), {}, {}, {}};
    return {strip_.x.From(first), strip_.residual.From(first),
            strip_.kept.From(strip_.ring ? 0 : first), strip_.streamed.From(first)};
  }

  HWY_INLINE Sinks<T, W> SinksFrom(size_t first, const Sources<T>& sources) const {
    return {kAdd ? Spaced<const T>{sources.kept.data, sources.kept.step} : sources.x,
            strip_.y.From(first), strip_.weight.From(first), strip_.bias.From(first)};
  }

  template <class Visitor>
  HWY_INLINE void ForEachBlock(size_t begin, size_t end, const Visitor& visit) const {
    BlockOfRows block{begin, end, 0, 0, 0};
    do {
      block.count = BlockLength(width_ - block.column);
      visit(block);
      block.column += block.count;
      block.index += strip_.batch;
    } while (block.column < width_);
  }

  // Two rows at a time where they have the same parameters.
  HWY_INLINE void WriteRows(const Sinks<T, W>& sinks, size_t begin, size_t end) const {
    if constexpr (!kStream) {
      const size_t paired = sinks.weight.step == 0 ? (end - begin) / 2 * 2 : 0;
      if (paired != 0) WriteEach<2>(sinks, begin, begin + paired);
      begin += paired;
    }
    if (begin != end) WriteEach<1>(sinks, begin, end);
  }

  template <size_t kRows>
  HWY_INLINE void WriteEach(const Sinks<T, W>& sinks, size_t begin, size_t end) const {
    ForEachBlock(begin, end, [&](const BlockOfRows& block) FUSENORM_LAMBDA {
      Write<T, W, kCentred, kStream, kRows>(sinks, block, batch_);
    });
  }

  HWY_INLINE Moments MomentsOfBlock(const T* s, size_t index, size_t count, double inverse_count) {
    return FinishBlock<kCentred>(s, count, inverse_count, kCentred ? batch_.pivot(index) : 0,
                                 batch_.sums(index), call_.eps);
  }

  HWY_INLINE Moments MomentsOfRow(const T* s, size_t row) {
    if (HWY_LIKELY(width_ <= kLongestBlock)) return MomentsOfBlock(s, row, width_, inverse_width_);
    Moments moments{};
    ForEachBlock(row, row + 1, [&](const BlockOfRows& block) FUSENORM_LAMBDA {
      moments = Merge(moments, MomentsOfBlock(s + block.column, block.index + row, block.count,
                                              1 / static_cast<double>(block.count)));
    });
    return moments;
  }

  // Returns how many rows it had to write, which is up to the last extreme one.
  HWY_INLINE size_t FindScales(const Sinks<T, W>& sinks, size_t first, size_t rows) {
    const bool report = call_.mean != nullptr || call_.inv_std != nullptr;
    size_t row = 0;
    if (!report && width_ <= kLongestBlock) {
      row = batch_.FinishRows<kCentred>(rows, inverse_width_, call_.eps);
    }
    size_t written = 0;
    for (; row < rows; ++row) {
      const Moments moments = MomentsOfRow(sinks.s[row], row);
      const double factor = InverseStd(moments.m2 * inverse_width_, call_.eps);
      batch_.SetScale(
          row, kCentred ? ScaleOf(moments, factor) : Scale{0, static_cast<float>(factor), 0});
      const size_t index = strip_.first_index + first + row;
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
  const Strip<T, W>& strip_;
  const size_t width_;
  const double inverse_width_;
  Batch batch_;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_STRIP_INL_H_
