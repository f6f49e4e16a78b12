// On x86 the loops are intrinsics, since compilers vectorize the narrowing to bytes poorly there.

#include "bench/norms/programs/quantizers.h"

#include <algorithm>
#include <cmath>

#if defined(__AVX2__) && defined(__F16C__)
#include <immintrin.h>
#endif

#include "simd/base/elements.h"

namespace fusenorm::bench {
namespace {

constexpr size_t kAtOnce = 32;

#if defined(__AVX2__) && defined(__F16C__)

// The largest of transform(value), which is taken to be at least 0.
template <class Transform>
float Largest(const float* values, size_t count, Transform transform) {
  __m256 most[4] = {};
  for (size_t i = 0; i < count; i += kAtOnce) {
    for (size_t j = 0; j < 4; ++j) {
      const __m256 next = transform(_mm256_loadu_ps(values + i + 8 * j));
      most[j] = i == 0 ? next : _mm256_max_ps(most[j], next);
    }
  }
  const __m256 eight =
      _mm256_max_ps(_mm256_max_ps(most[0], most[1]), _mm256_max_ps(most[2], most[3]));
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  four = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(four, _mm_movehdup_ps(four)));
}

float LargestValue(const float* values, size_t count) {
  return Largest(values, count, [](__m256 v) { return v; });
}

float LargestMagnitude(const float* values, size_t count) {
  return Largest(values, count, [](__m256 v) {
    return _mm256_and_ps(v, _mm256_castsi256_ps(_mm256_set1_epi32(0x7FFFFFFF)));
  });
}

void Encode(const float* values, size_t count, float factor, int8_t* codes) {
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  const auto rounded = [&](size_t at) {
    return _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(values + at), _mm256_set1_ps(factor)));
  };
  for (size_t i = 0; i < count; i += kAtOnce) {
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(rounded(i), rounded(i + 8)),
                                             _mm256_packs_epi32(rounded(i + 16), rounded(i + 24)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(codes + i),
                        _mm256_permutevar8x32_epi32(bytes, order));
  }
}

void SumSixteens(simd::QuantBlockQ8_K& block) {
  for (size_t i = 0; i < simd::QuantBlockQ8_K::kValues; i += kAtOnce) {
    // Biased to unsigned, for the instruction that adds up eight bytes.
    const __m256i codes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block.codes + i));
    __m256i sums = _mm256_sad_epu8(_mm256_xor_si256(codes, _mm256_set1_epi8(-128)), __m256i{});
    sums = _mm256_add_epi64(sums, _mm256_bsrli_epi128(sums, 8));
    block.sums[i / 16] = static_cast<int16_t>(_mm256_extract_epi32(sums, 0) - 16 * 128);
    block.sums[i / 16 + 1] = static_cast<int16_t>(_mm256_extract_epi32(sums, 4) - 16 * 128);
  }
}

F16 ToHalf(float value) {
  return {static_cast<uint16_t>(_mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(value), 0), 0))};
}

#else

float LargestValue(const float* values, size_t count) {
  float most = 0;
  for (size_t i = 0; i < count; ++i) most = std::fmax(most, values[i]);
  return most;
}

float LargestMagnitude(const float* values, size_t count) {
  float most = 0;
  for (size_t i = 0; i < count; ++i) most = std::fmax(most, std::abs(values[i]));
  return most;
}

void Encode(const float* values, size_t count, float factor, int8_t* __restrict codes) {
  for (size_t i = 0; i < count / kAtOnce * kAtOnce; ++i) {
    const int code = static_cast<int>(std::nearbyint(values[i] * factor));
    codes[i] = static_cast<int8_t>(std::clamp(code, -128, 127));
  }
}

void SumSixteens(simd::QuantBlockQ8_K& block) {
  for (size_t i = 0; i < simd::QuantBlockQ8_K::kValues; i += 16) {
    int16_t sum = 0;
    for (size_t j = i; j < i + 16; ++j) sum += block.codes[j];
    block.sums[i / 16] = sum;
  }
}

F16 ToHalf(float value) { return FromFloat<F16>(value); }

#endif

// Encodes with `top` as code 127, and returns the scale.
float EncodeUpTo(const float* values, size_t count, float top, int8_t* codes) {
  Encode(values, count, top != 0 ? 127 / top : 0, codes);
  return top / 127;
}

}  // namespace

void QuantizeFixed(const float* row, size_t cols, float scale, int8_t* codes) {
  Encode(row, cols, 1 / scale, codes);
}

float QuantizePerToken(const float* row, size_t cols, int8_t* codes) {
  return EncodeUpTo(row, cols, LargestMagnitude(row, cols), codes);
}

void QuantizeQ8(const float* row, size_t cols, simd::QuantBlockQ8_0* blocks) {
  constexpr size_t kValues = simd::QuantBlockQ8_0::kValues;
  for (const float* values = row; values < row + cols; values += kValues, ++blocks) {
    const float top = LargestMagnitude(values, kValues);
    blocks->scale = ToHalf(EncodeUpTo(values, kValues, top, blocks->codes)).bits;
  }
}

void QuantizeQ8K(const float* row, size_t cols, simd::QuantBlockQ8_K* blocks) {
  constexpr size_t kValues = simd::QuantBlockQ8_K::kValues;
  for (const float* values = row; values < row + cols; values += kValues, ++blocks) {
    const float top = LargestMagnitude(values, kValues);
    const float sign = LargestValue(values, kValues) == top ? -1.0f : 1.0f;
    blocks->scale = EncodeUpTo(values, kValues, sign * top, blocks->codes);
    SumSixteens(*blocks);
  }
}

}  // namespace fusenorm::bench
