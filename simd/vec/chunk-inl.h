// 32 values in float32 registers, loaded from and stored to types that are known only at run time.
// A chunk is long enough that the branch on the type costs little, so one loop serves every mix.

#ifndef FUSENORM_SIMD_VEC_CHUNK_INL_H_
#define FUSENORM_SIMD_VEC_CHUNK_INL_H_

#include <bit>
#include <cstring>
#include <type_traits>

#include "simd/base/chunk.h"
#include "simd/vec/convert-inl.h"
#include "simd/vec/memory-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kVectors = kChunk / kLanes;

struct Chunk {
  Floats v[kVectors];
};

// The chunk whose k-th vector is make(k).
template <class Make>
HWY_INLINE Chunk MakeChunk(const Make& make) {
  Chunk chunk;
  FUSENORM_UNROLL
  for (size_t k = 0; k < kVectors; ++k) chunk.v[k] = make(k);
  return chunk;
}

template <class T>
HWY_INLINE Chunk LoadChunk(const T* from) {
  return MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Widen(from + k * kLanes); });
}

template <class T>
HWY_INLINE void StoreChunk(const Chunk& chunk, T* to) {
  FUSENORM_UNROLL
  for (size_t k = 0; k < kVectors; ++k) Narrow(chunk.v[k], to + k * kLanes);
}

HWY_INLINE Chunk RoundChunk(const Chunk& chunk, fusenorm_type type) {
  return InlineVisitFloat(type, [&]<class T>(T) FUSENORM_LAMBDA {
    return MakeChunk([&](size_t k) FUSENORM_LAMBDA { return RoundTo<T>(chunk.v[k]); });
  });
}

// Magnitudes are compared as integers, which puts NaN above Inf on every target.
using Magnitudes = hn::Vec<decltype(di)>;

HWY_INLINE Magnitudes MagnitudesOf(const Chunk& chunk) {
  Magnitudes largest = hn::BitCast(di, hn::Abs(chunk.v[0]));
  FUSENORM_UNROLL
  for (size_t k = 1; k < kVectors; ++k) {
    largest = hn::Max(largest, hn::BitCast(di, hn::Abs(chunk.v[k])));
  }
  return largest;
}

HWY_INLINE float Largest(Magnitudes lanes) {
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(di, lanes)));
}

// Consecutive elements of a float type. Fewer than a chunk go through a padded copy, so that
// nothing beyond them is touched.
template <class Void>
class Elements {
 public:
  HWY_INLINE Elements(Void* data, fusenorm_type type) : data_(data), type_(type) {}

  // One row of an operand, or a per-column operand.
  using Operand = std::conditional_t<std::is_const_v<Void>, fusenorm_input, fusenorm_output>;
  HWY_INLINE explicit Elements(const Operand& operand, size_t row = 0)
      : Elements(operand.data, operand.type) {
    if (data_ != nullptr) data_ = As<char>() + row * operand.stride;
  }

  HWY_INLINE bool present() const { return data_ != nullptr; }
  HWY_INLINE fusenorm_type type() const { return type_; }
  HWY_INLINE Void* At(size_t i) const { return As<char>() + i * ElementBytes(type_); }
  // The same, with a type that the compiler can see if it can see the argument.
  HWY_INLINE Elements Typed(fusenorm_type type) const { return {data_, type}; }
  HWY_INLINE Elements From(size_t i) const { return {At(i), type_}; }

  HWY_INLINE float Value(size_t i) const { return ValueAt(data_, type_, i); }

  HWY_INLINE Chunk Load(size_t i, size_t count) const {
    if (count == kChunk) return Load(i);
    float padded[kChunk] = {};
    std::memcpy(padded, At(i), count * ElementBytes(type_));
    return Elements(padded, type_).Load(0);
  }

  HWY_INLINE void Store(const Chunk& chunk, size_t i, size_t count) const {
    if (count == kChunk) return Store(chunk, i);
    float padded[kChunk];
    Elements(padded, type_).Store(chunk, 0);
    std::memcpy(At(i), padded, count * ElementBytes(type_));
  }

  // Stores a whole chunk past the cache; see Put.
  HWY_INLINE void Stream(const Chunk& chunk, size_t i) const {
    if constexpr (!kCanStream) return Store(chunk, i);
    Chunk bytes = chunk;
    if (type_ != FUSENORM_F32) {
      float packed[kChunk] = {};
      Elements(packed, type_).Store(chunk, 0);
      bytes = LoadChunk(packed);
    }
    FUSENORM_UNROLL
    for (size_t k = 0; k < kVectors; ++k) {
      if (k * sizeof(float) >= kVectors * ElementBytes(type_)) break;
      Put<true>(bytes.v[k], static_cast<float*>(At(i)) + k * kLanes);
    }
  }

 private:
  template <class T>
  HWY_INLINE auto* As() const {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(data_);
  }

  HWY_INLINE Chunk Load(size_t i) const {
    return InlineVisitFloat(type_,
                            [&]<class T>(T) FUSENORM_LAMBDA { return LoadChunk(As<T>() + i); });
  }

  HWY_INLINE void Store(const Chunk& chunk, size_t i) const {
    InlineVisitFloat(type_, [&]<class T>(T) FUSENORM_LAMBDA { StoreChunk(chunk, As<T>() + i); });
  }

  Void* data_;
  fusenorm_type type_;
};

using InputElements = Elements<const void>;
using OutputElements = Elements<void>;

// Calls loop(typed), where typed(operand) gives the operand to use. If those present are all
// float32 or all bf16, that is a copy of the loop in which the branches on their types have folded
// away.
template <class Loop, class... Operands>
HWY_INLINE void WithCommonType(const Loop& loop, const Operands&... operands) {
  const auto all = [&](fusenorm_type type) FUSENORM_LAMBDA {
    return !FUSENORM_SCALAR && ((!operands.present() || operands.type() == type) && ...);
  };
  if (all(FUSENORM_F32))
    return loop([](const auto& operand) FUSENORM_LAMBDA { return operand.Typed(FUSENORM_F32); });
  if (all(FUSENORM_BF16))
    return loop([](const auto& operand) FUSENORM_LAMBDA { return operand.Typed(FUSENORM_BF16); });
  loop([](const auto& operand) FUSENORM_LAMBDA { return operand; });
}

// Weight or bias, with `absent` standing in for a missing one. An offset of 0 keeps a zero's sign.
HWY_INLINE Chunk LoadParameter(const InputElements& parameter, size_t i, size_t count, float absent,
                               float offset) {
  const Chunk chunk = parameter.present()
                          ? parameter.Load(i, count)
                          : MakeChunk([&](size_t) FUSENORM_LAMBDA { return hn::Set(df, absent); });
  if (offset == 0) return chunk;
  return MakeChunk([&](size_t k)
                       FUSENORM_LAMBDA { return hn::Add(chunk.v[k], hn::Set(df, offset)); });
}

// Calls visit(i, n) over [0, count): whole chunks, where n is the constant kChunk, then the rest.
template <class Visitor>
HWY_INLINE void ForEachChunk(size_t count, const Visitor& visit) {
  size_t i = 0;
  for (; i + kChunk <= count; i += kChunk) visit(i, kChunk);
  if (i < count) visit(i, (count - i) % kChunk);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_CHUNK_INL_H_
