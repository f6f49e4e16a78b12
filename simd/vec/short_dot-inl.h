// The dot product of pairs of 16-bit integers.

#ifndef FUSENORM_SIMD_VEC_SHORT_DOT_INL_H_
#define FUSENORM_SIMD_VEC_SHORT_DOT_INL_H_

#include "simd/vec/words-inl.h"

FUSENORM_BEGIN_TARGET

// Adds the products of each lane's two halves with x's. The sum may wrap.
HWY_INLINE Ints AddPairs(Ints sum, Words pairs, Words x) {
#if defined(FUSENORM_VNNI)
  // Highway 1.0 lacks it.
  __m512i raw = sum.raw;  // As in KeepInOrder.
  asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(pairs.raw), "v"(x.raw));
  return Ints{raw};
#elif defined(FUSENORM_AVX_VNNI)
  __m256i raw = sum.raw;
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(raw) : "x"(pairs.raw), "x"(x.raw));
  return Ints{raw};
#elif HWY_TARGET == HWY_AVX3
  return hn::Add(sum, Ints{_mm512_madd_epi16(pairs.raw, x.raw)});
#elif HWY_TARGET == HWY_AVX2
  return hn::Add(sum, Ints{_mm256_madd_epi16(pairs.raw, x.raw)});
#elif !FUSENORM_SCALAR
  const int32x4_t a = hn::BitCast(di, pairs).raw, b = hn::BitCast(di, x).raw;
  return Ints(vmlal_s16(vmlal_s16(sum.raw, vmovn_s32(a), vmovn_s32(b)), vshrn_n_s32(a, 16),
                        vshrn_n_s32(b, 16)));
#else
  const auto half = [](Words words, size_t upper) FUSENORM_LAMBDA {
    return hn::ShiftRight<16>(hn::BitCast(di, Up(words, 16 - 16 * upper)));
  };
  return hn::Add(sum,
                 hn::Add(hn::Mul(half(pairs, 0), half(x, 0)), hn::Mul(half(pairs, 1), half(x, 1))));
#endif
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_SHORT_DOT_INL_H_
