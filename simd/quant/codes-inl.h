// From float32 vectors to int8 codes.

#ifndef FUSENORM_SIMD_QUANT_CODES_INL_H_
#define FUSENORM_SIMD_QUANT_CODES_INL_H_

#include "simd/quant/quantize.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET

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
#elif HWY_TARGET == HWY_AVX3
  const __m512i words =
      _mm512_packs_epi32(_mm512_cvtps_epi32(chunk.v[0].raw), _mm512_cvtps_epi32(chunk.v[1].raw));
  const __m512i in_order =
      _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0),
                               _mm512_packs_epi16(words, words));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(codes), _mm512_castsi512_si256(in_order));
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

// Below this, 127 / max could overflow, and a Q8 quant block is all zeros.
inline constexpr float kSmallestQ8 = 0x1p-120f;

HWY_INLINE void FetchChunkAhead(Lookahead& ahead) {
  Prefetch(reinterpret_cast<const void*>(ahead.address), 0, kChunk * sizeof(float));
  ahead.address += ahead.pace;
}

// Away from overflow and underflow, one correction by the exact remainder turns the product with
// the reciprocal into the rounded quotient, at a third of a division's cost.
class QuickDivision {
 public:
  // For values of magnitude up to `largest`. The quotients then also suit StoreCodes.
  static HWY_INLINE bool Suits(float largest, float divisor) {
    return !FUSENORM_SCALAR && divisor > 0x1p-60f && divisor < 0x1p60f &&
           largest < divisor * 0x1p20f;
  }

  HWY_INLINE explicit QuickDivision(float divisor)
      : divisor_(hn::Set(df, divisor)), reciprocal_(hn::Set(df, 1 / divisor)) {}

  HWY_INLINE Floats operator()(Floats value) const {
    const Floats estimate = hn::Mul(value, reciprocal_);
    return hn::MulAdd(hn::NegMulAdd(estimate, divisor_, value), reciprocal_, estimate);
  }

 private:
  Floats divisor_;
  Floats reciprocal_;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_QUANT_CODES_INL_H_
