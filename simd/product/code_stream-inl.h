// A few rows of x times quant blocks, whose codes go straight from the decoder into the sums.
//
// A row of weights for each lane takes the fewest instructions. But with 16 lanes, unless rows are
// short, what is then fetched ahead outgrows the first-level cache, and memory comes a fifth
// slower. So there each four lanes can instead take consecutive quant blocks of one row, abreast.

#ifndef FUSENORM_SIMD_PRODUCT_CODE_STREAM_INL_H_
#define FUSENORM_SIMD_PRODUCT_CODE_STREAM_INL_H_

#include <algorithm>

#include "simd/dispatch/caches.h"
#include "simd/product/code_sums-inl.h"

FUSENORM_BEGIN_TARGET

// The most rows of x that go abreast. With more, instructions are scarcer than memory.
inline constexpr size_t kAbreastRows = 2;

// Passes a decoder's chunks to the sums of a span. `Place` fetches, and has Add for the terms.
template <Coding kCoding, size_t kAbreast, size_t kRows, class Place>
class StreamSink {
  using Sums = SpanSums<kCoding, kCoding.block, kAbreast, kRows, 1>;

 public:
  using Row = typename Sums::Row;

  HWY_INLINE StreamSink(const Row* x, size_t span, Place& place) : span_(x, span), place_(place) {}

  template <class Codes, class Scales>
  HWY_INLINE void Chunk(size_t chunk, const Codes& codes, const Scales& scale) {
    span_.AddChunk(
        chunk,
        [&](size_t, size_t q) FUSENORM_LAMBDA {
          place_.FetchFor(chunk * kQuads + q);
          return Dot<kCoding>::Operand(codes(q));
        },
        [&](size_t, size_t half) FUSENORM_LAMBDA { return Dot<kCoding>::Factor(scale(half)); });
  }

  template <class Codes>
  HWY_INLINE void Chunk(size_t chunk, const Codes& codes) {
    Chunk(chunk, codes, [](size_t) FUSENORM_LAMBDA { return hn::Set(di, 1); });
  }

  HWY_INLINE void End(Floats unit) {
    Terms codes;
    span_.TakeCodes([&](size_t) FUSENORM_LAMBDA { return unit; }, codes.Keeper());
    place_.Add(codes);
  }

  template <class Minimums>
  HWY_INLINE void End(Floats unit, Floats minimum_unit, const Minimums& pairs) {
    Terms codes, minimums;
    span_.TakeCodes([&](size_t) FUSENORM_LAMBDA { return unit; }, codes.Keeper());
    span_.TakeMinimums([&](size_t) FUSENORM_LAMBDA { return minimum_unit; },
                       [&](size_t, size_t pair) FUSENORM_LAMBDA { return pairs(pair); },
                       minimums.Keeper());
    place_.Add(codes, minimums);
  }

 private:
  // The factors of a multiply-add for each row of x, which repeat to make four.
  struct Terms {
    Floats a[4];
    Floats b[4];

    HWY_INLINE auto Keeper() {
      return [this](size_t row, size_t, Floats first, Floats second) FUSENORM_LAMBDA {
        FUSENORM_UNROLL
        for (size_t r = row; r < 4; r += kRows) a[r] = first, b[r] = second;
      };
    }
  };

  Sums span_;
  Place& place_;
};

// A row of weights in each lane.
template <class Format, size_t kRows>
class SingleFile {
 public:
  static HWY_NOINLINE void Stream(const WeightRows weights, size_t outputs, const InputRows x) {
    using Sink = StreamSink<Format::kCoding, 1, kRows, SingleFile>;
    constexpr size_t kBlock = Format::kCoding.block, kBytes = InfoOf(Format::kType).bytes;
    const size_t blocks = weights.depth / kBlock, strip_bytes = kLanes * weights.stride;
    const size_t pace =
        IsOneRun(weights.stride, blocks * kBytes) ? DivCeil(strip_bytes, blocks) : 0;
    for (size_t output = 0; output < outputs; output += kLanes) {
      const std::byte* strip = weights.data + output * weights.stride;
      float* const stored = SumOf(x.sums, kRows, 0, output);
      SingleFile place;
      place.fetched_ = reinterpret_cast<uintptr_t>(strip) + std::max(strip_bytes, kLeastAhead);
      ForEachSum<kRows, 1>([&](size_t r, size_t)
                               FUSENORM_LAMBDA { place.sums_[r] = SumAt(stored, r); });
      RowLanes lanes(strip, weights.stride);
      const auto* rows = reinterpret_cast<const typename Sink::Row*>(x.data);
      for (size_t left = blocks; left != 0; rows += kRows) {
        const size_t spans = std::min(left, kSlab / kBlock);
        for (size_t span = 0; span < spans; ++span, --left) {
          Sink sink(rows, span, place);
          Format::Decode(lanes, sink);
          lanes.Advance(kBytes);
          place.fetched_ += pace;
        }
      }
      ForEachSum<kRows, 1>([&](size_t r, size_t)
                               FUSENORM_LAMBDA { SumAt(stored, r) = place.sums_[r]; });
    }
  }

  HWY_INLINE void FetchFor(size_t quad) {
    FetchShare<kLanes * InfoOf(Format::kType).bytes, 1, Format::kCoding.block / 4>(fetched_, 0,
                                                                                   quad);
  }

  template <class... Terms>
  HWY_INLINE void Add(const Terms&... terms) {
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) ((sums_[r] = Fma(terms.a[r], terms.b[r], sums_[r])), ...);
  }

 private:
  uintptr_t fetched_;
  Floats sums_[kRows];
};

#if HWY_TARGET == HWY_AVX3
// A row of weights in each four lanes. Their sums are that row's with each row of x.
template <class Format, size_t kRows>
class Abreast {
  static constexpr size_t kBlock = Format::kCoding.block, kBytes = InfoOf(Format::kType).bytes;

 public:
  static HWY_NOINLINE void Stream(const WeightRows weights, size_t outputs, const InputRows x,
                                  bool resumes) {
    using Sink = StreamSink<Format::kCoding, 4, kRows, Abreast>;
    const size_t blocks = weights.depth / kBlock, strip_bytes = kFours * weights.stride;
    // Memory comes fastest in order, if a strip of rows can then wait in the first-level cache.
    // Otherwise each row fetches ahead in itself, and then in the row that will take its place.
    const bool in_order =
        IsOneRun(weights.stride, blocks * kBytes) && 3 * strip_bytes <= CpuCaches().first;
    const size_t within = std::min(blocks, DivCeil(kLeastAhead / kFours, 4 * kBytes) * 4);
    const size_t pace = in_order ? DivCeil(strip_bytes, DivCeil(blocks, 4)) : 4 * kBytes;
    for (size_t output = 0; output < outputs; output += kFours) {
      const std::byte* strip = weights.data + output * weights.stride;
      const auto address = reinterpret_cast<uintptr_t>(strip);
      float* const stored = SumOf(x.sums, kRows, 0, output);
      HWY_ALIGN float sums[kLanes];
      for (size_t i = 0; resumes && i < kLanes; ++i)
        sums[i] = stored[i % 4 % kRows * kChunk + i / 4];
      Abreast place;
      place.sums_ = resumes ? hn::Load(df, sums) : hn::Zero(df);
      place.fetched_ = address + (in_order ? std::max(strip_bytes, kLeastAhead) : within * kBytes);
      place.apart_ = in_order ? 4 * kBytes : weights.stride;
      RowLanes lanes(strip, weights.stride, outputs - output, kBytes);
      const auto* rows = reinterpret_cast<const typename Sink::Row*>(x.data);
      for (place.left_ = blocks;; place.left_ -= 4, place.fetched_ += pace, rows += kRows) {
        if (HWY_UNLIKELY(place.left_ < 4)) lanes.KeepOnly(place.left_);
        if (!in_order && within - place.left_ < 4) place.fetched_ = address + strip_bytes;
        Sink sink(rows, 0, place);
        Format::Decode(lanes, sink);
        if (place.left_ <= 4) break;
        lanes.Advance(4 * kBytes);
      }
      hn::Store(place.sums_, df, sums);
      ForEachSum<kRows, kFours>([&](size_t r, size_t i)
                                    FUSENORM_LAMBDA { stored[r * kChunk + i] = sums[4 * i + r]; });
    }
  }

  HWY_INLINE void FetchFor(size_t quad) const {
    FetchShare<4 * kBytes, kFours, kBlock / 4>(fetched_, apart_, quad);
  }

  template <class... Terms>
  HWY_INLINE void Add(Terms&... terms) {
    ((ByBlock(terms.a), ByBlock(terms.b)), ...);
    FUSENORM_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      if (i == 0 || HWY_LIKELY(i < left_)) ((sums_ = Fma(terms.a[i], terms.b[i], sums_)), ...);
    }
  }

 private:
  // From factors by row of x. Lanes past kRows then hold anything.
  static HWY_INLINE void ByBlock(Floats* factors) {
    if constexpr (kRows > 1) return TransposeFours(factors);
    factors[1] = hn::Broadcast<1>(factors[0]);
    factors[2] = hn::Broadcast<2>(factors[0]);
    factors[3] = hn::Broadcast<3>(factors[0]);
  }

  uintptr_t fetched_;
  size_t apart_;
  size_t left_;  // Quant blocks of a row, with these four.
  Floats sums_;
};

template <class Format>
void StreamAbreast(const WeightRows& weights, size_t outputs, const InputRows& x, bool resumes) {
  WithRows<kAbreastRows>(x.rows, [&]<size_t kRows>() FUSENORM_LAMBDA {
    Abreast<Format, kRows>::Stream(weights, outputs, x, resumes);
  });
}
#endif

template <class Format>
void StreamSingleFile(const WeightRows& weights, size_t outputs, const InputRows& x,
                      bool /*resumes*/) {
  WithRows<kStreamedRows<Format::kCoding>>(x.rows, [&]<size_t kRows>() FUSENORM_LAMBDA {
    SingleFile<Format, kRows>::Stream(weights, outputs, x);
  });
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_CODE_STREAM_INL_H_
