// The exact dot product of int8 codes. Each 32-bit lane multiplies kDotDepth weights by as many
// inputs, and adds them to its sum.
//
// VNNI and dotprod are written as assembly. Highway 1.0 has neither, and later versions have them
// only in targets that ask more of the CPU, which would leave out Cascade Lake and Graviton 2.

#ifndef FUSENORM_SIMD_VEC_INT8_DOT_INL_H_
#define FUSENORM_SIMD_VEC_INT8_DOT_INL_H_

#include <cstdint>
#include <cstring>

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
inline constexpr size_t kDotDepth = sizeof(int32_t) / sizeof(DotInput);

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

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_INT8_DOT_INL_H_
