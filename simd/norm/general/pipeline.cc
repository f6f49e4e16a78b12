// The general path: each stat block of s goes through a float32 buffer on the stack, and quantized
// output through another. A group longer than a buffer is composed twice, and stores its sum the
// second time, since that may overwrite the residual.

#include <algorithm>
#include <cmath>

#include "simd/norm/general/inner_loops-inl.h"
#include "simd/norm/general/int8_row-inl.h"
#include "simd/norm/paths-inl.h"
#include "simd/quant/quantize.h"

FUSENORM_BEGIN_TARGET
namespace {

// Collects a row of y, across groups, until there is enough of it to quantize.
class Quantizer {
 public:
  Quantizer(const NormCall& call, const float* largest)
      : call_(call),
        given_largest_(largest),
        per_token_(call.y.type == FUSENORM_I8 && call.y_fixed_scale == 0),
        capacity_(per_token_ ? kStatBlock : kQuantizedAtOnce) {}

  // A per-token scale needs the row's largest value, so a long row takes a loop to find it.
  bool needs_survey() const {
    return per_token_ && call_.cols > capacity_ && given_largest_ == nullptr;
  }
  float largest() const { return largest_; }

  void StartRow(size_t row, bool survey) {
    if (!surveying_) largest_ = given_largest_ == nullptr ? 0 : *given_largest_;
    row_ = row;
    surveying_ = survey;
    flushed_ = 0;
  }

  size_t room() const { return capacity_ - held_; }
  float* next() { return values_ + held_; }

  void Advance(size_t count) {
    held_ += count;
    if (held_ < capacity_ && flushed_ + held_ < call_.cols) return;
    if (call_.y.type == FUSENORM_I8) largest_ = LargestMagnitude(values_, held_, largest_);
    if (!surveying_) Flush();
    flushed_ += held_;
    held_ = 0;
  }

 private:
  void Flush() {
    const Lookahead next = NextRowOfX(call_, row_, flushed_);
    if (QuantizeFunction* quantize = QuantizerOf(call_.y.type)) {
      quantize(values_, held_, RowOf<char>(call_.y, row_) + InfoOf(call_.y.type).BytesOf(flushed_),
               next);
    } else {
      const float scale = per_token_ ? largest_ / 127 : call_.y_fixed_scale;
      if (call_.y_scales != nullptr) call_.y_scales[row_] = scale;
      if (call_.nan_row != nullptr && std::isnan(largest_)) ReportNan();
      std::fill(values_ + held_, values_ + hwy::RoundUpTo(held_, kChunk), 0.0f);
      QuantizeI8(values_, held_, largest_, scale, RowOf<int8_t>(call_.y, row_) + flushed_, next);
    }
  }

  void ReportNan() const {
    const size_t row = call_.first_row + row_;
    size_t first = call_.nan_row->load();
    while (row < first && !call_.nan_row->compare_exchange_weak(first, row)) {
    }
  }

  const NormCall& call_;
  const float* const given_largest_;
  const bool per_token_;
  const size_t capacity_;
  size_t row_ = 0;
  size_t flushed_ = 0;
  size_t held_ = 0;
  bool surveying_ = false;
  float largest_ = 0;
  alignas(64) float values_[kStatBlock];
};

template <bool kCentred>
class Pipeline {
 public:
  explicit Pipeline(const NormCall& call)
      : call_(call),
        part_(call.part == nullptr ? RowPart() : *call.part),
        needs_no_buffer_(NeedsNoBuffer(call)),
        quantizer_(call, part_.largest) {}

  void Run(size_t row) {
    if (call_.x_norm != 0) {
      x_factor_ = VisitFloat(call_.x.type, [&]<class T>(T) {
        return RmsFactor(RowOf<T>(call_.x, row), call_.cols, call_.eps);
      });
    }
    if (part_.moments_out != nullptr) {
      Measure(row, 0, /*store_sum=*/false, call_.moments_out != nullptr ? 0 : call_.eps);
      return;
    }
    if (call_.moments_out != nullptr) return ExportMoments(row);
    if (part_.largest_out != nullptr) {
      WriteRow(row, /*last=*/false);
      *part_.largest_out = quantizer_.largest();
      return;
    }
    if (quantizer_.needs_survey()) WriteRow(row, /*last=*/false);
    WriteRow(row, /*last=*/true);
  }

 private:
  void ExportMoments(size_t row) {
    for (size_t group = 0; group < call_.groups; ++group) {
      const Moments moments = Measure(row, group, /*store_sum=*/false, /*eps=*/0);
      call_.moments_out[row * call_.groups + group] = {call_.width, moments.mean(), moments.m2};
    }
  }

  const float* Compose(size_t row, size_t column, size_t count, bool store_sum) {
    if (needs_no_buffer_) return RowOf<float>(call_.x, row) + column;
    const bool in_sum = store_sum && SumServesAsBuffer(call_);
    float* buffer = YServesAsBuffer(call_) ? RowOf<float>(call_.y, row) + column : buffer_;
    InputElements x = InputElements(call_.x, row).From(column);
    if (call_.x_norm != 0) {
      NormalizeX(call_, x, column, count, x_factor_, buffer_);
      x = {buffer_, FUSENORM_F32};
    }
    ComposeBuffer(call_, x, row, column, count, store_sum, in_sum ? nullptr : buffer);
    return in_sum ? RowOf<float>(call_.sum, row) + column : buffer;
  }

  // Leaves the group's last stat block in `values_`.
  Moments Measure(size_t row, size_t group, bool store_sum, float eps) {
    Moments moments{};
    for (size_t i = 0, count = 0; i < call_.width; i += count) {
      count = StatBlockLength(call_.width - i);
      values_ = Compose(row, group * call_.width + i, count, store_sum);
      const Moments more = StatBlockMoments<kCentred, kRunsInFirstLevel>(values_, count, eps);
      if (part_.moments_out != nullptr) part_.moments_out[i / kStatBlock] = more;
      moments = Merge(moments, more);
    }
    return moments;
  }

  Moments Given(size_t index) const {
    if (part_.moments != nullptr) return *part_.moments;
    const Moments given = Import(call_.moments[index]);
    return kCentred ? given : Uncentred(given);
  }

  void WriteRow(size_t row, bool last) {
    quantizer_.StartRow(row, /*survey=*/!last);
    const size_t width = call_.width;
    const bool given = call_.moments != nullptr || part_.moments != nullptr;
    const bool composed_once = !given && width <= kLongestStatBlock;
    for (size_t group = 0; group < call_.groups; ++group) {
      const size_t index = row * call_.groups + group;
      const Moments moments =
          given ? Given(index) : Measure(row, group, last && composed_once, call_.eps);
      double factor = InverseStd(moments.m2 * call_.PerValue(1 / moments.count), call_.eps);
      ReportStatistics(call_, index, moments, factor);
      if (call_.gain.data != nullptr) {
        factor *= InputElements(call_.gain).Value(row) / std::sqrt(moments.count);
      }
      for (size_t i = 0, count = 0; i < width; i += count) {
        count = StatBlockLength(width - i);
        const size_t column = group * width + i;
        if (!composed_once) values_ = Compose(row, column, count, last);
        Write({row, column, call_.weight_cols == width ? i : column}, count, moments, factor);
      }
    }
  }

  void Write(Place place, size_t count, const Moments& moments, double factor) {
    const float* values = values_;
    Scale scale = RowScaleOf(moments, factor);
    if (!FitsFloat(factor)) {
      for (size_t i = 0; i < count; ++i) buffer_[i] = ExactlyScaled(values[i], moments, factor);
      values = buffer_;
      scale = kNoScale;
    }
    if (IsFloat(call_.y.type)) {
      const OutputElements y = OutputElements(call_.y, place.row).From(place.column);
      return FinishBuffer<kCentred>(call_, place, values, count, scale, y);
    }
    if (QuantizeWholeRow<kCentred>(call_, place.row, values, count, scale, quantizer_.next()))
      return;
    while (count != 0) {
      const size_t n = std::min(count, quantizer_.room());
      FinishBuffer<kCentred>(call_, place, values, n, scale, {quantizer_.next(), FUSENORM_F32});
      quantizer_.Advance(n);
      place = place.After(n);
      values += n;
      count -= n;
    }
  }

  const NormCall& call_;
  const RowPart part_;
  const bool needs_no_buffer_;
  double x_factor_ = 1;  // Of the row, for x_norm.
  const float* values_ = nullptr;
  alignas(64) float buffer_[kStatBlock + kChunk];
  Quantizer quantizer_;
};

template <bool kCentred>
HWY_NOINLINE void RunRows(const NormCall& call, size_t begin, size_t end) {
  Pipeline<kCentred> pipeline(call);
  for (size_t row = begin; row < end; ++row) pipeline.Run(row);
}

}  // namespace

// Exported moments are always centred; RMSNorm recovers its sum of squares from them.
void GeneralRows(const NormCall& call, size_t begin, size_t end) {
  const bool centred = call.kind == FUSENORM_LAYER_NORM || call.moments_out != nullptr;
  (centred ? RunRows<true> : RunRows<false>)(call, begin, end);
}

FUSENORM_END_TARGET
