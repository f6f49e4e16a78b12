#include "quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "chunk-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// Below this, 127 / max could overflow, and a Q8 block is all zeros.
constexpr float kSmallestQ8 = 0x1p-120f;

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

// Rounds to nearest even, and saturates. The values are not NaN, and far inside int32's range.
HWY_INLINE void StoreCodes(const Chunk& chunk, int8_t* codes) {
#if HWY_TARGET == HWY_AVX2
  // Highway 1.0 would guard each conversion, and put each vector in order by itself.
  const auto pack = [&](size_t k) FUSENORM_LAMBDA {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(chunk.v[k].raw),
                              _mm256_cvtps_epi32(chunk.v[k + 1].raw));
  };
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(codes),
                      _mm256_permutevar8x32_epi32(_mm256_packs_epi16(pack(0), pack(2)), order));
#else
  // Adding 1.5 * 2^23 rounds to an integer, which the low bits then hold.
  const Floats shifter = hn::Set(df, 0x1.8p23f);
  const hn::Rebind<int8_t, FloatTag> d8;
  FUSENORM_UNROLL
  for (size_t k = 0; k < kVectors; ++k) {
    const auto rounded =
        hn::Sub(hn::BitCast(di, hn::Add(chunk.v[k], shifter)), hn::BitCast(di, shifter));
    hn::StoreU(hn::DemoteTo(d8, rounded), d8, codes + k * kLanes);
  }
#endif
}

HWY_INLINE void StoreProducts(const float* values, float factor, int8_t* codes) {
  StoreCodes(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
               return hn::Mul(Widen(values + k * kLanes), hn::Set(df, factor));
             }),
             codes);
}

HWY_INLINE float FirstOfMagnitude(const float* values, float magnitude) {
  for (;; values += kLanes) {
    const auto lane = hn::FindFirstTrue(df, hn::Eq(hn::Abs(Widen(values)), hn::Set(df, magnitude)));
    if (lane >= 0) return values[lane];
  }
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
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(di, lanes)));
}

void QuantizeI8(const float* values, size_t count, float scale, int8_t* codes) {
  if (!(scale > 0)) {
    std::memset(codes, 0, count);
    return;
  }
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    const Chunk quotients = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
      const Floats q = hn::Div(Widen(values + i + k * kLanes), hn::Set(df, scale));
      const Floats clamped = hn::Min(hn::Max(q, hn::Set(df, -128.0f)), hn::Set(df, 127.0f));
      return hn::IfThenZeroElse(hn::IsNaN(q), clamped);
    });
    if (n == kChunk) return StoreCodes(quotients, codes + i);
    int8_t padded[kChunk];
    StoreCodes(quotients, padded);
    std::memcpy(codes + i, padded, n);
  });
}

// A vector's worth of blocks at a time, so that their reductions and divisions are shared.
void QuantizeQ8_0(const float* values, size_t count, BlockQ8_0* blocks) {
  static_assert(BlockQ8_0::kValues == kChunk);
  const Floats top = hn::Set(df, 127.0f);
  for (size_t left = count / kChunk; left != 0;) {
    const size_t chunks = std::min(left, kLanes);
    const Floats largest = hn::BitCast(df, LargestOfEachChunk(values, chunks));
    const auto usable = hn::Ge(largest, hn::Set(df, kSmallestQ8));
    float factors[kLanes];
    F16 scales[kLanes];
    Narrow(hn::IfThenElseZero(usable, hn::Div(top, largest)), factors);
    Narrow(hn::Div(largest, top), scales);
    for (size_t i = 0; i < chunks; ++i, values += kChunk, ++blocks) {
      blocks->scale = scales[i].bits;
      if (HWY_LIKELY(std::bit_cast<uint32_t>(factors[i]) != 0)) {
        StoreProducts(values, factors[i], blocks->codes);
      } else {
        std::memset(blocks->codes, 0, kChunk);
      }
    }
    left -= chunks;
  }
}

void QuantizeQ8_K(const float* values, size_t count, BlockQ8_K* blocks) {
  constexpr size_t kValues = BlockQ8_K::kValues;
  for (const float* end = values + count; values != end; values += kValues, ++blocks) {
    const float largest = LargestMagnitude(values, kValues, 0);
    if (largest < kSmallestQ8 || !std::isfinite(largest)) {
      *blocks = {largest < kSmallestQ8 ? 0 : largest, {}, {}};
      continue;
    }
    const float factor = -127.0f / FirstOfMagnitude(values, largest);
    blocks->scale = 1 / factor;
    for (size_t i = 0; i < kValues; i += kChunk) {
      StoreProducts(values + i, factor, blocks->codes + i);
    }
    for (size_t i = 0; i < kValues / 16; ++i) blocks->sums[i] = SumOf16(blocks->codes + 16 * i);
  }
}

FUSENORM_END_TARGET
