// Quantizes to Q8_K.

#include "simd/quant/q8_k.h"

#include <bit>
#include <cmath>
#include <iterator>

#include "simd/quant/codes-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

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

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_INLINE void SumSixteens(QuantBlockQ8_K& quant_block) {
  const auto eights = [&](size_t chunk) FUSENORM_LAMBDA {
    const __m256i codes =
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(quant_block.codes) + chunk);
    return _mm256_sad_epu8(_mm256_xor_si256(codes, _mm256_set1_epi8(-128)), _mm256_setzero_si256());
  };
  const auto sixteens = [&](size_t first) FUSENORM_LAMBDA {
    return _mm256_madd_epi16(
        _mm256_packs_epi32(_mm256_packs_epi32(eights(first), eights(first + 1)),
                           _mm256_packs_epi32(eights(first + 2), eights(first + 3))),
        _mm256_set1_epi16(1));
  };
  // The chunks' first halves, and then their second ones.
  const __m256i sums =
      _mm256_sub_epi16(_mm256_packs_epi32(sixteens(0), sixteens(4)), _mm256_set1_epi16(16 * 128));
  const __m128i first = _mm256_castsi256_si128(sums), second = _mm256_extracti128_si256(sums, 1);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(quant_block.sums), _mm_unpacklo_epi16(first, second));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(quant_block.sums) + 1,
                   _mm_unpackhi_epi16(first, second));
}
#else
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

HWY_INLINE void SumSixteens(QuantBlockQ8_K& quant_block) {
  FUSENORM_UNROLL
  for (size_t i = 0; i < std::size(quant_block.sums); ++i)
    quant_block.sums[i] = SumOf16(quant_block.codes + 16 * i);
}
#endif

}  // namespace

// The extremes, the codes and the sums are a loop each, so that no quant block waits for its own.
void QuantizeQ8_K(const float* values, size_t count, void* to, Lookahead ahead) {
  auto* quant_blocks = static_cast<QuantBlockQ8_K*>(to);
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
      FetchChunkAhead(ahead);
      StoreProducts(values + i, factor, quant_blocks[b].codes + i);
    }
  }
  for (size_t b = 0; b < count / kValues; ++b) SumSixteens(quant_blocks[b]);
}

FUSENORM_END_TARGET
