// Normalizes a strip of evenly spaced rows, a batch at a time.
//
// A row is a chain of long latencies: pivot, sums, square root, division. Each step is therefore
// taken for the whole batch before the next, so that the rows' chains overlap.

#ifndef FUSENORM_SIMD_STRIP_INL_H_
#define FUSENORM_SIMD_STRIP_INL_H_

#include <algorithm>

#include "norm_paths.h"
#include "sweep-inl.h"

FUSENORM_BEGIN_TARGET

// Blocks in a batch, and so the most that a row may have.
inline constexpr size_t kBatchBlocks = 16;

template <class T>
struct Spaced {
  T* data = nullptr;
  size_t step = 0;  // Elements from one row to the next.
  HWY_INLINE T* operator[](size_t row) const { return data + row * step; }
};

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

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
class StripNormalizer {
 public:
  HWY_INLINE StripNormalizer(const NormCall& call, const Strip<T, W>& strip)
      : call_(call),
        strip_(strip),
        width_(call.width),
        blocks_(width_ <= kLongestBlock ? 1 : (width_ - kChunk) / kBlock + 1),
        inverse_width_(1 / static_cast<double>(static_cast<int64_t>(width_))) {}

  HWY_INLINE void Run() {
    size_t waiting = 0;  // Rows of the batch before that are still to be written.
    for (size_t first = 0; first < strip_.rows; first += strip_.batch) {
      const size_t rows = std::min(strip_.batch, strip_.rows - first);
      if constexpr (kCentred) FindPivots(first, rows);
      if (waiting != 0 && extreme_ == 0) {
        WriteAndRead(first, rows);
        if (rows < waiting) Write(first - waiting, rows, waiting);
      } else {
        if (waiting != 0) Write(first - waiting, 0, waiting);
        Read(first, rows);
      }
      FindScales(first, rows);
      waiting = rows;
      if (!strip_.overlap || first + rows == strip_.rows) {
        Write(first, 0, rows);
        waiting = 0;
      }
    }
  }

 private:
  // Calls visit(slot, block's index in the batch, its first column, its length) for rows of a
  // batch.
  template <class Visitor>
  HWY_INLINE void ForEachBlock(size_t begin, size_t end, const Visitor& visit) const {
    size_t column = 0;
    for (size_t block = 0; block < blocks_; ++block, column += kBlock) {
      const size_t count = BlockLength(width_ - column);
      for (size_t slot = begin; slot < end; ++slot) {
        visit(slot, block * strip_.batch + slot, column, count);
      }
    }
  }

  HWY_INLINE T* Kept(size_t first, size_t slot) const {
    return strip_.kept[kStream && strip_.ring ? slot : first + slot];
  }

  HWY_INLINE const T* Values(size_t first, size_t slot) const {
    if constexpr (kAdd) return Kept(first, slot);
    return strip_.x[first + slot];
  }

  HWY_INLINE Unread<T> UnreadAt(size_t first, size_t slot, size_t column) const {
    const size_t row = first + slot;
    if constexpr (!kAdd) return {strip_.x[row] + column, nullptr, nullptr, nullptr};
    return {strip_.x[row] + column, strip_.residual[row] + column, Kept(first, slot) + column,
            kStream && strip_.streamed.data != nullptr ? strip_.streamed[row] + column : nullptr};
  }

  HWY_INLINE Unwritten<T, W> UnwrittenAt(size_t first, size_t slot, size_t column) const {
    const size_t row = first + slot;
    return {Values(first, slot) + column, strip_.weight[row] + column,
            kCentred ? strip_.bias[row] + column : nullptr, strip_.y[row] + column};
  }

  HWY_INLINE float Pivot(size_t block) const { return kCentred ? pivots_[block] : 0; }

  HWY_INLINE void FindPivots(size_t first, size_t rows) {
    ForEachBlock(0, rows, [&](size_t slot, size_t block, size_t column, size_t) FUSENORM_LAMBDA {
      const Unread<T> unread = UnreadAt(first, slot, column);
      if constexpr (kAdd) {
        pivots_[block] = PivotOf<T>(RoundedSum<T>{unread.x, unread.residual});
      } else {
        pivots_[block] = PivotOf<T>(PlainSource<T>{unread.x});
      }
    });
  }

  HWY_NOINLINE void Read(size_t first, size_t rows) {
    ForEachBlock(0, rows,
                 [&](size_t slot, size_t block, size_t column, size_t count) FUSENORM_LAMBDA {
                   sums_[block] = ReadBlock<kCentred, kAdd, kStream>(
                       UnreadAt(first, slot, column), Pivot(block), count, NothingAlongside());
                 });
  }

  HWY_NOINLINE void WriteAndRead(size_t first, size_t rows) {
    ForEachBlock(0, rows,
                 [&](size_t slot, size_t block, size_t column, size_t count) FUSENORM_LAMBDA {
                   sums_[block] = WriteAndReadBlock<kCentred, kAdd, kStream>(
                       UnwrittenAt(first - strip_.batch, slot, column), scales_[slot],
                       UnreadAt(first, slot, column), Pivot(block), count);
                 });
  }

  HWY_NOINLINE void Write(size_t first, size_t begin, size_t end) {
    ForEachBlock(begin, end, [&](size_t slot, size_t, size_t column, size_t count) FUSENORM_LAMBDA {
      if (HWY_UNLIKELY((extreme_ >> slot & 1) != 0)) return;
      WriteBlock<kCentred, kStream>(UnwrittenAt(first, slot, column), scales_[slot], count);
    });
  }

  HWY_NOINLINE Moments MergeBlocks(const T* s, size_t slot) const {
    Moments moments;
    ForEachBlock(
        slot, slot + 1, [&](size_t, size_t block, size_t column, size_t count) FUSENORM_LAMBDA {
          moments = Merge(moments,
                          FinishBlock<kCentred>(s + column, count, 1 / static_cast<double>(count),
                                                Pivot(block), sums_[block], call_.eps));
        });
    return moments;
  }

  HWY_INLINE void FindScales(size_t first, size_t rows) {
    const float eps = call_.eps;
    const bool report = call_.mean != nullptr || call_.inv_std != nullptr;
    extreme_ = 0;
    for (size_t slot = 0; slot < rows; ++slot) {
      const T* s = Values(first, slot);
      const Moments moments =
          HWY_LIKELY(blocks_ == 1)
              ? FinishBlock<kCentred>(s, width_, inverse_width_, Pivot(slot), sums_[slot], eps)
              : MergeBlocks(s, slot);
      const double factor = InverseStd(moments.m2 * inverse_width_, eps);
      scales_[slot] = kCentred ? ScaleOf(moments, factor) : Scale{0, static_cast<float>(factor), 0};
      const size_t index = strip_.first_index + first + slot;
      if (HWY_UNLIKELY(report)) ReportStatistics(call_, index, moments, factor);
      if (HWY_UNLIKELY(!FitsFloat(factor))) {
        WriteExtremeRow(call_, index, s, strip_.y[first + slot]);
        extreme_ |= uint32_t{1} << slot;
      }
    }
  }

  const NormCall& call_;
  const Strip<T, W> strip_;
  const size_t width_;
  const size_t blocks_;  // In a row.
  const double inverse_width_;
  uint32_t extreme_ = 0;  // A bit for each row of the batch that is already written.
  float pivots_[kBatchBlocks];
  Sums sums_[kBatchBlocks];
  Scale scales_[kBatchBlocks];
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_STRIP_INL_H_
