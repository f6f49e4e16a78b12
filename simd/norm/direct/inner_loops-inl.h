// The inner loops of the direct path: one reads a stat block, one writes a stat block, and one does
// both. Without kSubtract, their pivots and their scales' means must be 0.

#ifndef FUSENORM_SIMD_NORM_DIRECT_INNER_LOOPS_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_INNER_LOOPS_INL_H_

#include "simd/stats/stat_block-inl.h"

FUSENORM_BEGIN_TARGET

// What happens to x before the residual is added to it.
enum class Addend { kPlain, kShifted, kNormalized };

// One stat block of a row that is still to be summed. Without an add, only `x` is used.
template <class T>
struct Unread {
  const T* x;
  const T* residual;
  T* kept;      // Receives s, to be read again when the row is written.
  T* streamed;  // Null, or receives s too, past the cache.
  // For kShifted, x_bias or null, and x_scale. For kNormalized, x_weight and the row's factor.
  const T* x_row;
  float x_scale;
  float weight_offset;
};

// One stat block of a row whose statistics are known.
template <class T>
struct Unwritten {
  const T* s;
  T* y;
  Scale scale;
};

// A stat block's weight and bias. W is the row's own type T, Prepared<T>, Biased<T> or
// AfterRounding<T>.
template <class W>
struct Parameters {
  const W* weight;
  const W* bias;   // Only for LayerNorm, or if W is Biased.
  size_t columns;  // A mask on those of an RMSNorm's weight: 0 takes the same chunk for each.
};

// Stands in for an absent weight.
template <class T>
alignas(64) inline constexpr auto kOnes = [] {
  std::array<T, kLongestStatBlock> ones{};
  ones.fill(kKeepLast<T>.back());
  return ones;
}();

// Float32 in the order of Codec<Bf16>'s lanes: whole chunks first and then, for a ragged row, its
// last kChunk elements.
struct EvenOddFloat {
  float value;
};
template <class T>
using Prepared = std::conditional_t<Codec<T>::kEvenOdd, EvenOddFloat, float>;

// Prepared<T>, for an RMSNorm that has a bias.
template <class T>
struct Biased {
  float value;
};

// A weight of type T that applies to z only once z is rounded to T: round_normalized.
template <class T>
struct AfterRounding {
  T value;
};

template <class T, Addend kAddend>
struct RoundedSum {
  Unread<T> stat_block;
  HWY_INLINE Pair Exact(size_t i) const {
    Pair x = Codec<T>::Load(stat_block.x + i);
    const Pair residual = Codec<T>::Load(stat_block.residual + i);
    if constexpr (kAddend == Addend::kPlain) return Plus(x, residual);
    const Floats scale = hn::Set(df, stat_block.x_scale);
    if constexpr (kAddend == Addend::kNormalized) {
      const Floats offset = hn::Set(df, stat_block.weight_offset);
      const Pair w = Plus(Codec<T>::Load(stat_block.x_row + i), {offset, offset});
      x = {hn::Mul(hn::Mul(x.a, scale), w.a), hn::Mul(hn::Mul(x.b, scale), w.b)};
      return Plus(Codec<T>::Round(x), residual);
    }
    if (stat_block.x_row != nullptr) x = Plus(x, Codec<T>::Load(stat_block.x_row + i));
    return {Fma(scale, x.a, residual.a), Fma(scale, x.b, residual.b)};
  }
  HWY_INLINE Pair operator()(size_t i) const { return Codec<T>::Round(Exact(i)); }
};

template <class T, bool kStream, Addend kAddend>
struct StoredSum {
  Unread<T> stat_block;
  HWY_INLINE Pair operator()(size_t i) const {
    const Pair sum = RoundedSum<T, kAddend>{stat_block}.Exact(i);
    const Pair s = Codec<T>::template Store<false>(sum, stat_block.kept + i);
    if (kStream && stat_block.streamed != nullptr) {
      Codec<T>::template Store<true>(sum, stat_block.streamed + i);
    }
    return s;
  }
};

template <class T>
HWY_INLINE void StoreLast(const T* last, T* stat_block, size_t count) {
  using Bytes = hn::ScalableTag<uint8_t>;
  constexpr size_t kAtOnce = hn::MaxLanes(Bytes()) / sizeof(T);
  FUSENORM_UNROLL
  for (size_t i = 0; i < kChunk; i += kAtOnce) {
    if (!IsInRaggedEnd(i / kPairLanes, count % kChunk)) continue;
    Put<false>(hn::LoadU(Bytes(), reinterpret_cast<const uint8_t*>(last + i)),
               stat_block + count - kChunk + i);
  }
}

template <bool kBiased>
HWY_INLINE Pair Weighted(Pair z, Pair weight, Pair bias) {
  if constexpr (kBiased) return {Fma(z.a, weight.a, bias.a), Fma(z.b, weight.b, bias.b)};
  return {hn::Mul(z.a, weight.a), hn::Mul(z.b, weight.b)};
}

// Writes the same stat block of kRows rows, which share each load of the parameters.
//
// A ragged end is written as the row's last whole chunk. That overlaps the chunk before, whose
// input may be overwritten in place, so it is computed first and stored last.
template <class T, class W, bool kCentred, bool kSubtract, bool kStream, size_t kRows>
class StatBlockWriter {
 public:
  HWY_INLINE StatBlockWriter(const Unwritten<T>* rows, Parameters<W> parameters)
      : parameters_(parameters) {
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Scale& scale = rows[r].scale;
      rows_[r] = {rows[r].s, rows[r].y, hn::Set(df, scale.mean), hn::Set(df, scale.factor),
                  hn::Set(df, scale.shift)};
    }
  }

  // Writes the whole chunk at i.
  template <bool kBackwards = false>
  HWY_INLINE void At(size_t i) const {
    Write<kStream, kBackwards>(i, i, [&](size_t r) FUSENORM_LAMBDA { return rows_[r].y + i; });
  }

  // Calls `loop`, which writes every whole chunk, and sees to a ragged end.
  template <class Loop>
  HWY_INLINE void Around(size_t count, const Loop& loop) const {
    T last[kRows][kChunk];
    asm("" : "=m"(last));  // GCC cannot see that it is read only after it is written.
    const size_t ragged = count % kChunk;
    if (HWY_UNLIKELY(ragged != 0)) {
      Write<false, false>(count - kChunk, count - (kReordered ? ragged : kChunk),
                          [&](size_t r) FUSENORM_LAMBDA { return last[r]; });
    }
    loop();
    if (HWY_UNLIKELY(ragged != 0)) {
      FUSENORM_UNROLL
      for (size_t r = 0; r < kRows; ++r) StoreLast(last[r], rows_[r].y, count);
    }
  }

 private:
  static constexpr bool kBiased = kCentred || std::is_same_v<W, Biased<T>>;
  static constexpr bool kReordered = Codec<T>::kEvenOdd && sizeof(W) == sizeof(float);

  struct Row {
    const T* s;
    T* y;
    Floats mean, factor, shift;
  };

  static HWY_INLINE Pair LoadParameter(const W* from) {
    if constexpr (requires { from->value; }) {
      return Codec<decltype(W::value)>::Load(&from->value);
    } else {
      return Codec<W>::Load(from);
    }
  }

  static HWY_INLINE Pair Finish(const Row& row, Pair s, Pair weight, Pair bias) {
    Pair z = {Normalized<kCentred, kSubtract>(s.a, row.mean, row.factor, row.shift),
              Normalized<kCentred, kSubtract>(s.b, row.mean, row.factor, row.shift)};
    if constexpr (std::is_same_v<W, AfterRounding<T>>) z = Codec<T>::Round(z);
    return Weighted<kBiased>(z, weight, bias);
  }

  template <bool kPastCache, bool kBackwards, class Destination>
  HWY_INLINE void Write(size_t i, size_t column, const Destination& destination) const {
    FUSENORM_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const size_t k = (kBackwards ? kPairs - 1 - pair : pair) * kPairLanes;
      const Pair w =
          LoadParameter(parameters_.weight + (kBiased ? column : column & parameters_.columns) + k);
      const Pair b = kBiased ? LoadParameter(parameters_.bias + column + k) : w;
      FUSENORM_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        const Pair y = Finish(rows_[r], Codec<T>::Load(rows_[r].s + i + k), w, b);
        Codec<T>::template Store<kPastCache>(y, destination(r) + k);
      }
    }
  }

  const Parameters<W> parameters_;
  Row rows_[kRows];
};

// The input that a streaming loop fetches as it goes: x and the residual of some later values.
template <class T>
struct InputAhead {
  uintptr_t x;
  uintptr_t residual;  // Or 0.

  HWY_INLINE void Fetch(size_t i, size_t count = kChunk) const {
    Prefetch(reinterpret_cast<const void*>(x), i * sizeof(T), count * sizeof(T));
    if (residual == 0) return;
    Prefetch(reinterpret_cast<const void*>(residual), i * sizeof(T), count * sizeof(T));
  }
};

// Streaming, it fetches the second half of the input ahead; the loop that reads fetches the first.
template <bool kCentred, bool kSubtract, bool kStream, size_t kRows, class T, class W>
HWY_INLINE void WriteStatBlocks(const Unwritten<T>* rows, Parameters<W> parameters,
                                InputAhead<T> input_ahead, size_t count) {
  const StatBlockWriter<T, W, kCentred, kSubtract, kStream, kRows> writer(rows, parameters);
  const size_t whole = count - count % kChunk;
  writer.Around(count, [&]() FUSENORM_LAMBDA {
    if constexpr (kStream || !kWriteBackwards) {
      for (size_t i = 0; i != whole; i += kChunk) {
        if constexpr (kStream) input_ahead.Fetch((whole + i) / 2, kChunk / 2);
        writer.At(i);
      }
    } else {
      for (size_t i = whole; i != 0; i -= kChunk) writer.template At<true>(i - kChunk);
    }
  });
}

// Sums a stat block, adding and storing it first if kAdd. alongside(i) is called for each whole
// chunk, before its sum is stored.
template <bool kCentred, bool kSubtract, bool kAdd, bool kStream, size_t kRuns = 1,
          Addend kAddend = Addend::kPlain, class T, class Alongside>
HWY_INLINE Sums ReadStatBlock(const Unread<T>& stat_block, float pivot, size_t count,
                              const Alongside& alongside) {
  const auto before = [&](size_t i) FUSENORM_LAMBDA {
    if constexpr (kAdd) alongside(i);
  };
  // A load waits for an earlier store at the same offset in a page, as x and y often are.
  const auto after = [&](size_t i) FUSENORM_LAMBDA {
    if constexpr (!kAdd) alongside(i);
  };
  const size_t end = count - kChunk;
  if constexpr (kAdd) {
    T last[kChunk];
    asm("" : "=m"(last));  // As in Around.
    if (HWY_UNLIKELY(count % kChunk != 0)) {
      const T* x_row = kAddend != Addend::kPlain && stat_block.x_row != nullptr
                           ? stat_block.x_row + end
                           : nullptr;
      const StoredSum<T, false, kAddend> ragged{{stat_block.x + end, stat_block.residual + end,
                                                 last, nullptr, x_row, stat_block.x_scale,
                                                 stat_block.weight_offset}};
      FUSENORM_UNROLL
      for (size_t k = 0; k < kChunk; k += kPairLanes) ragged(k);
    }
    const Sums sums = SumStatBlock<T, kCentred, kSubtract, std::min<size_t>(kRuns, 1)>(
        StoredSum<T, kStream, kAddend>{stat_block}, last, count, pivot, before, after);
    if (HWY_UNLIKELY(count % kChunk != 0)) {
      StoreLast(last, stat_block.kept, count);
      if (kStream && stat_block.streamed != nullptr) StoreLast(last, stat_block.streamed, count);
    }
    return sums;
  } else {
    return SumStatBlock<T, kCentred, kSubtract, kRuns>(
        PlainSource<T>{stat_block.x}, stat_block.x + end, count, pivot, before, after);
  }
}

// One loop that writes a stat block and sums the same stat block of a later row, so that loads from
// and stores to the outer caches overlap. `later.kept` may be `earlier.s`.
template <bool kCentred, bool kSubtract, bool kAdd, bool kStream, class T, class W>
HWY_INLINE Sums WriteAndReadStatBlock(const Unwritten<T>& earlier, Parameters<W> parameters,
                                      const Unread<T>& later, float pivot,
                                      InputAhead<T> input_ahead, size_t count) {
  const StatBlockWriter<T, W, kCentred, kSubtract, kStream, 1> writer(&earlier, parameters);
  const auto write = [&](size_t i) FUSENORM_LAMBDA {
    if constexpr (kStream) input_ahead.Fetch(i);
    writer.At(i);
  };
  Sums sums;
  writer.Around(count, [&]() FUSENORM_LAMBDA {
    sums = ReadStatBlock<kCentred, kSubtract, kAdd, kStream>(later, pivot, count, write);
  });
  return sums;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_DIRECT_INNER_LOOPS_INL_H_
