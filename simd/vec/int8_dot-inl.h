// The exact dot product of int8 codes. Each 32-bit lane multiplies kDotDepth weights by as many
// inputs, and adds them to its sum.
//
// VNNI and dotprod are written as assembly. Highway 1.0 has neither, and later versions have them
// only in targets that ask more of the CPU, which would leave out Cascade Lake and Graviton 2.

#ifndef FUSENORM_SIMD_VEC_INT8_DOT_INL_H_
#define FUSENORM_SIMD_VEC_INT8_DOT_INL_H_

#include <cstdint>
#include <cstring>
#include <numeric>

#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

using Ints = hn::Vec<decltype(di)>;

#if defined(FUSENORM_VNNI) || defined(FUSENORM_DOTPROD)
using DotInput = int8_t;
#elif HWY_TARGET == HWY_AVX2
// Multiplying bytes takes as many instructions, for their signs, and is wrong at -128.
using DotInput = int16_t;
#else
using DotInput = int32_t;
#endif
inline constexpr size_t kDotDepth = 4 / sizeof(DotInput);

// VNNI's weights are unsigned, so they are stored with this added.
#ifdef FUSENORM_VNNI
inline constexpr int kWeightOffset = 128;
#else
inline constexpr int kWeightOffset = 0;
#endif

// kLanes * kDotDepth of them.
HWY_INLINE Ints LoadDotWeights(const int8_t* weights) {
#if defined(FUSENORM_VNNI) || defined(FUSENORM_DOTPROD)
  return hn::BitCast(di, hn::LoadU(hn::ScalableTag<int8_t>(), weights));
#else
  const hn::ScalableTag<DotInput> d;
  return hn::BitCast(di, hn::PromoteTo(d, hn::LoadU(hn::Rebind<int8_t, decltype(d)>(), weights)));
#endif
}

// kDotDepth of them, in every lane.
HWY_INLINE Ints BroadcastDotInputs(const DotInput* inputs) {
  int32_t lane = 0;
  std::memcpy(&lane, inputs, sizeof(lane));
  return hn::Set(di, lane);
}

HWY_INLINE Ints AddDot(Ints sum, Ints weights, Ints inputs) {
#if defined(FUSENORM_VNNI)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(inputs.raw));
  return sum;
#elif defined(FUSENORM_DOTPROD)
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sum.raw)
      : "w"(weights.raw), "w"(inputs.raw));
  return sum;
#elif HWY_TARGET == HWY_AVX2
  sum = hn::Add(sum, Ints{_mm256_madd_epi16(weights.raw, inputs.raw)});
  asm("" : "+x"(sum.raw));  // Or GCC would add the products in a tree, and spill them.
  return sum;
#else
  return hn::Add(sum, hn::Mul(weights, inputs));
#endif
}

template <size_t kCount>
HWY_INLINE int32_t SumOfCodes(const int8_t* codes) {
#if FUSENORM_SCALAR
  return std::accumulate(codes, codes + kCount, 0);
#else
  const hn::CappedTag<uint8_t, kCount> d;
  const hn::Repartition<uint64_t, decltype(d)> d64;
  auto raised = hn::Zero(d64);
  FUSENORM_UNROLL
  for (size_t i = 0; i < kCount; i += hn::MaxLanes(d)) {
    const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(codes + i));
    raised = hn::Add(raised, hn::SumsOf8(hn::Xor(bytes, hn::Set(d, 128))));
  }
  return static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(d64, raised)) - 128 * kCount);
#endif
}

// AddDot for unsigned weights of kBits, at most 6, and int8 inputs: 4 a lane on every target.
template <int kBits>
class SmallDot {
 public:
  // Step kDot of kDots. The sum starts at `start` if kStarts, and otherwise at 0.
  template <size_t kDot, size_t kDots, bool kStarts>
  HWY_INLINE void Add(Ints weights, const int8_t* inputs, const int32_t& start) {
#if HWY_TARGET == HWY_AVX2
    // Sums stay in 16 bits for as long as they must fit.
    constexpr size_t kInShort = 128 >> kBits;
    int32_t lane = 0;
    std::memcpy(&lane, inputs, sizeof(lane));
    const __m256i pairs = _mm256_maddubs_epi16(weights.raw, _mm256_set1_epi32(lane));
    short_ = kDot % kInShort == 0 ? pairs : _mm256_add_epi16(short_, pairs);
    asm("" : "+x"(short_));  // As in AddDot.
    if constexpr ((kDot + 1) % kInShort == 0 || kDot + 1 == kDots) {
      const Ints wide{_mm256_madd_epi16(short_, _mm256_set1_epi16(1))};
      sum_ = kDot >= kInShort ? hn::Add(sum_, wide)
             : kStarts        ? hn::Add(hn::Set(di, start), wide)
                              : wide;
    }
#else
    if constexpr (kDot == 0) sum_ = hn::Set(di, kStarts ? start : 0);
#if defined(FUSENORM_VNNI) || defined(FUSENORM_DOTPROD)
    sum_ = AddDot(sum_, weights, BroadcastDotInputs(inputs));
#else
    for (int i = 0; i < 4; ++i) {
      const Ints weight = hn::And(hn::ShiftRightSame(weights, 8 * i), hn::Set(di, 255));
      sum_ = AddDot(sum_, weight, hn::Set(di, inputs[i]));
    }
#endif
#endif
  }

  HWY_INLINE Ints sum() const { return sum_; }

 private:
  Ints sum_;
#if HWY_TARGET == HWY_AVX2
  __m256i short_;
#endif
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_INT8_DOT_INL_H_
