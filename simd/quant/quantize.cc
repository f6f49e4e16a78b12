#include "simd/quant/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "simd/quant/codes-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// Below this, 127 / max could overflow, and a Q8 quant block is all zeros.
constexpr float kSmallestQ8 = 0x1p-120f;

// Lane i of the result is the largest magnitude in chunk i of `values`, for each i < chunks.
template <size_t kCount = kLanes>
HWY_INLINE Magnitudes LargestOfEachChunk(const float* values, size_t chunks, size_t first = 0) {
  if constexpr (kCount == 1) {
    return first < chunks ? MagnitudesOf(LoadChunk(values + first * kChunk)) : hn::Zero(di);
  } else {
#if !FUSENORM_SCALAR
    const Magnitudes low = LargestOfEachChunk<kCount / 2>(values, chunks, first);
    const Magnitudes high = LargestOfEachChunk<kCount / 2>(values, chunks, first + kCount / 2);
    return hn::Max(hn::ConcatEven(di, high, low), hn::ConcatOdd(di, high, low));
#endif
  }
}

template <class Quotient>
HWY_INLINE void StoreQuotients(const float* values, size_t count, int8_t* codes, Upcoming upcoming,
                               const Quotient& quotient) {
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    FetchOneStep(upcoming);
    const Chunk quotients = MakeChunk(
        [&](size_t k) FUSENORM_LAMBDA { return quotient(Widen(values + i + k * kLanes)); });
    if (n == kChunk) return StoreCodes(quotients, codes + i);
    int8_t padded[kChunk];
    StoreCodes(quotients, padded);
    std::memcpy(codes + i, padded, n);
  });
}

HWY_INLINE void StoreProducts(const float* values, float factor, int8_t* codes) {
  StoreCodes(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
               return hn::Mul(Widen(values + k * kLanes), hn::Set(df, factor));
             }),
             codes);
}

// The first value of a Q8_K quant block that has its largest magnitude. Compared as signed
// integers, the largest value is the most positive; as unsigned, the most negative. Only a tie
// takes a search.
HWY_INLINE float FirstLargest(const float* values) {
  Magnitudes positive = hn::Zero(di);
  auto negative = hn::BitCast(du, hn::SignBit(df));
  FUSENORM_UNROLL
  for (size_t i = 0; i < QuantBlockQ8_K::kValues; i += kLanes) {
    positive = hn::Max(positive, hn::BitCast(di, Widen(values + i)));
    negative = hn::Max(negative, hn::BitCast(du, Widen(values + i)));
  }
  const auto up = static_cast<uint32_t>(hn::GetLane(hn::MaxOfLanes(di, positive)));
  const uint32_t down = hn::GetLane(hn::MaxOfLanes(du, negative));
  if (up != (down & 0x7FFFFFFF)) return std::bit_cast<float>(up > (down & 0x7FFFFFFF) ? up : down);
  while ((std::bit_cast<uint32_t>(*values) & 0x7FFFFFFF) != up) ++values;
  return *values;
}

HWY_INLINE int16_t SumOf16(const int8_t* codes) {
#if FUSENORM_SCALAR
  int sum = 0;
  for (size_t i = 0; i < 16; ++i) sum += codes[i];
  return static_cast<int16_t>(sum);
#else
  const hn::Full128<uint8_t> d;
  const auto halves =
      hn::SumsOf8(hn::Xor(hn::LoadU(d, reinterpret_cast<const uint8_t*>(codes)), hn::Set(d, 128)));
  return static_cast<int16_t>(hn::GetLane(hn::Add(halves, hn::Shuffle01(halves))) - 16 * 128);
#endif
}

}  // namespace

float LargestMagnitude(const float* values, size_t count, float so_far) {
  Magnitudes lanes = hn::BitCast(di, hn::Set(df, so_far));
  const InputElements input(values, FUSENORM_F32);
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    lanes = hn::Max(lanes, MagnitudesOf(input.Load(i, n)));
  });
  return Largest(lanes);
}

void QuantizeI8(const float* values, size_t count, float largest, float scale, int8_t* codes,
                Upcoming upcoming) {
  if (!(scale > 0)) {
    std::memset(codes, 0, count);
    return;
  }
  if (QuickDivision::Suits(largest, scale)) {
    return StoreQuotients(values, count, codes, upcoming, QuickDivision(scale));
  }
  StoreQuotients(values, count, codes, upcoming, [&](Floats value) FUSENORM_LAMBDA {
    const Floats q = hn::Div(value, hn::Set(df, scale));
    const Floats clamped = hn::Min(hn::Max(q, hn::Set(df, -128.0f)), hn::Set(df, 127.0f));
    return hn::IfThenZeroElse(hn::IsNaN(q), clamped);
  });
}

// Every quant block's scale comes first, a vector of them at a time, so that no quant block waits
// for its own.
void QuantizeQ8_0(const float* values, size_t count, QuantBlockQ8_0* quant_blocks,
                  Upcoming upcoming) {
  static_assert(QuantBlockQ8_0::kValues == kChunk);
  const size_t chunks = count / kChunk;
  float largest[kQuantizedAtOnce / kChunk];
  float factors[kQuantizedAtOnce / kChunk];
  F16 scales[kQuantizedAtOnce / kChunk];
  for (size_t i = 0; i < chunks; i += kLanes) {
    Narrow(hn::BitCast(df, LargestOfEachChunk(values + i * kChunk, chunks - i)), largest + i);
  }
  const Floats top = hn::Set(df, 127.0f);
  for (size_t i = 0; i < chunks; i += kLanes) {
    const Floats most = Widen(largest + i);
    const auto usable = hn::Ge(most, hn::Set(df, kSmallestQ8));
    Narrow(hn::IfThenElseZero(usable, hn::Div(top, most)), factors + i);
    Narrow(hn::Div(most, top), scales + i);
  }
  for (size_t i = 0; i < chunks; ++i) {
    FetchOneStep(upcoming);
    quant_blocks[i].scale = scales[i].bits;
    if (HWY_LIKELY(std::bit_cast<uint32_t>(factors[i]) != 0)) {
      StoreProducts(values + i * kChunk, factors[i], quant_blocks[i].codes);
    } else {
      std::memset(quant_blocks[i].codes, 0, kChunk);
    }
  }
}

// Likewise in three loops.
void QuantizeQ8_K(const float* values, size_t count, QuantBlockQ8_K* quant_blocks,
                  Upcoming upcoming) {
  constexpr size_t kValues = QuantBlockQ8_K::kValues;
  float extremes[kQuantizedAtOnce / kValues];
  for (size_t b = 0; b < count / kValues; ++b) extremes[b] = FirstLargest(values + b * kValues);
  for (size_t b = 0; b < count / kValues; ++b, values += kValues) {
    const float largest = std::fabs(extremes[b]);
    if (largest < kSmallestQ8 || !std::isfinite(largest)) {
      quant_blocks[b] = {largest < kSmallestQ8 ? 0 : largest, {}, {}};
      continue;
    }
    const float factor = -127.0f / extremes[b];
    quant_blocks[b].scale = 1 / factor;
    for (size_t i = 0; i < kValues; i += kChunk) {
      FetchOneStep(upcoming);
      StoreProducts(values + i, factor, quant_blocks[b].codes + i);
    }
  }
  for (QuantBlockQ8_K* quant_block = quant_blocks; quant_block != quant_blocks + count / kValues;
       ++quant_block) {
    FUSENORM_UNROLL
    for (size_t i = 0; i < kValues / 16; ++i)
      quant_block->sums[i] = SumOf16(quant_block->codes + 16 * i);
  }
}

FUSENORM_END_TARGET
