// The inner loops of the direct path: one reads a block, one writes a block, and one does both.

#ifndef FUSENORM_SIMD_SWEEP_INL_H_
#define FUSENORM_SIMD_SWEEP_INL_H_

#include <cstring>

#include "statistics-inl.h"

FUSENORM_BEGIN_TARGET

// One block of a row that is still to be summed. Without an add, only `x` is used.
template <class T>
struct Unread {
  const T* x;
  const T* residual;
  T* kept;      // Receives s, to be read again when the row is written.
  T* streamed;  // Null, or receives s too, past the cache.
};

// One block of a row whose statistics are known.
//
// Weight and bias are of the row's own type, or Prepared: float32 in the order of Codec<T>'s lanes,
// whole chunks first and then, for a ragged row, its last kChunk elements.
struct Prepared {
  float value;
};
template <class T, class W>
struct Unwritten {
  const T* s;
  const W* weight;
  const W* bias;  // LayerNorm only.
  T* y;
};

template <class T>
struct RoundedSum {
  const T* x;
  const T* residual;
  HWY_INLINE Pair Exact(size_t i) const {
    return Plus(Codec<T>::Load(x + i), Codec<T>::Load(residual + i));
  }
  HWY_INLINE Pair operator()(size_t i) const { return Codec<T>::Round(Exact(i)); }
};

template <class T, bool kStream>
struct StoredSum {
  Unread<T> block;
  HWY_INLINE Pair operator()(size_t i) const {
    const Pair sum = RoundedSum<T>{block.x, block.residual}.Exact(i);
    if (kStream && block.streamed != nullptr) {
      Codec<T>::template Store<true>(sum, block.streamed + i);
    }
    return Codec<T>::template Store<false>(sum, block.kept + i);
  }
};

// Rows that come from memory outrun the hardware's prefetcher at each page's edge.
template <class T>
HWY_INLINE void PrefetchAhead(const T* chunk) {
  constexpr size_t kDistance = 1024;
  constexpr size_t kLine = 64;
  FUSENORM_UNROLL
  for (size_t offset = 0; offset < kChunk * sizeof(T); offset += kLine) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(chunk) + kDistance + offset));
  }
}

// A ragged end is written as the row's last whole chunk. That overlaps the chunk before, whose
// input may be overwritten in place, so it is computed first and stored last.
template <class T, class W, bool kCentred, bool kStream>
class BlockWriter {
 public:
  HWY_INLINE BlockWriter(const Unwritten<T, W>& block, const Scale& scale)
      : block_(block),
        mean_(hn::Set(df, scale.mean)),
        factor_(hn::Set(df, scale.factor)),
        shift_(hn::Set(df, scale.shift)) {}

  HWY_INLINE void operator()(size_t i) const { Write<kStream>(i, i, block_.y + i); }

  HWY_INLINE void ComputeLast(size_t count, T* last) const {
    const size_t column = std::is_same_v<W, Prepared> ? count - count % kChunk : count - kChunk;
    Write<false>(count - kChunk, column, last);
  }

 private:
  static HWY_INLINE Pair LoadParameter(const Prepared* from) {
    return Codec<float>::Load(&from->value);
  }
  static HWY_INLINE Pair LoadParameter(const T* from) { return Codec<T>::Load(from); }

  template <bool kPastCache>
  HWY_INLINE void Write(size_t i, size_t column, T* to) const {
    FUSENORM_UNROLL
    for (size_t k = 0; k < kChunk; k += kPairLanes) {
      const Pair s = Codec<T>::Load(block_.s + i + k);
      const Pair z = {Normalized<kCentred>(s.a, mean_, factor_, shift_),
                      Normalized<kCentred>(s.b, mean_, factor_, shift_)};
      const Pair weight = LoadParameter(block_.weight + column + k);
      Pair y;
      if constexpr (kCentred) {
        const Pair bias = LoadParameter(block_.bias + column + k);
        y = {Fma(z.a, weight.a, bias.a), Fma(z.b, weight.b, bias.b)};
      } else {
        y = {hn::Mul(z.a, weight.a), hn::Mul(z.b, weight.b)};
      }
      Codec<T>::template Store<kPastCache>(y, to + k);
    }
  }

  const Unwritten<T, W> block_;
  const Floats mean_;
  const Floats factor_;
  const Floats shift_;
};

template <class T>
HWY_INLINE void StoreLast(const T* last, T* block, size_t count) {
  std::memcpy(block + count - kChunk, last, kChunk * sizeof(T));
}

template <bool kCentred, bool kStream, class T, class W>
HWY_INLINE void WriteBlock(const Unwritten<T, W>& block, const Scale& scale, size_t count) {
  const BlockWriter<T, W, kCentred, kStream> writer(block, scale);
  T last[kChunk];
  if (count % kChunk != 0) writer.ComputeLast(count, last);
  for (size_t i = 0; i + kChunk <= count; i += kChunk) writer(i);
  if (count % kChunk != 0) StoreLast(last, block.y, count);
}

// Sums a block, adding and storing it first if kAdd. See SumBlock for `alongside`.
template <bool kCentred, bool kAdd, bool kStream, class T, class Alongside>
HWY_INLINE Sums ReadBlock(const Unread<T>& block, float pivot, size_t count,
                          const Alongside& alongside) {
  const auto each_chunk = [&](size_t i) FUSENORM_LAMBDA {
    if constexpr (kStream) PrefetchAhead(block.x + i);
    if constexpr (kStream && kAdd) PrefetchAhead(block.residual + i);
    alongside(i);
  };
  const size_t end = count - kChunk;
  if constexpr (kAdd) {
    T last[kChunk];
    if (count % kChunk != 0) {
      const StoredSum<T, false> ragged{{block.x + end, block.residual + end, last, nullptr}};
      FUSENORM_UNROLL
      for (size_t k = 0; k < kChunk; k += kPairLanes) ragged(k);
    }
    const Sums sums =
        SumBlock<T, kCentred>(StoredSum<T, kStream>{block}, last, count, pivot, each_chunk);
    if (count % kChunk != 0) {
      StoreLast(last, block.kept, count);
      if (kStream && block.streamed != nullptr) StoreLast(last, block.streamed, count);
    }
    return sums;
  } else {
    return SumBlock<T, kCentred>(PlainSource<T>{block.x}, block.x + end, count, pivot, each_chunk);
  }
}

// One sweep that writes a block and sums the same block of a later row, so that loads from and
// stores to the outer caches overlap. `later.kept` may be `earlier.s`.
template <bool kCentred, bool kAdd, bool kStream, class T, class W>
HWY_INLINE Sums WriteAndReadBlock(const Unwritten<T, W>& earlier, const Scale& scale,
                                  const Unread<T>& later, float pivot, size_t count) {
  const BlockWriter<T, W, kCentred, kStream> writer(earlier, scale);
  T last[kChunk];
  if (count % kChunk != 0) writer.ComputeLast(count, last);
  const Sums sums = ReadBlock<kCentred, kAdd, kStream>(later, pivot, count, writer);
  if (count % kChunk != 0) StoreLast(last, earlier.y, count);
  return sums;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_SWEEP_INL_H_
