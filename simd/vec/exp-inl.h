// The exponential and SiLU, from operations that round alike on every target.

#ifndef FUSENORM_SIMD_VEC_EXP_INL_H_
#define FUSENORM_SIMD_VEC_EXP_INL_H_

#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

// e^x for x <= 0. It is 0 below -87, so that no result is subnormal. A NaN stays a NaN.
HWY_INLINE Floats ExpNonPositive(Floats x) {
  // Adding this leaves round(x / ln 2) + 127, the exponent field of 2^n, in the low bits.
  const Floats shifter = hn::Set(df, 0x1.8p23f + 127);
  const Floats shifted = Fma(x, hn::Set(df, 1.44269504f), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  const Floats r = Fma(n, hn::Set(df, 1.90465430e-9f), Fma(n, hn::Set(df, -0.693147182f), x));
  // Taylor's series for e^r - 1, whose remainder is below 2^-27 for |r| <= ln(2) / 2. Its terms go
  // in pairs, since callers wait on the length of this chain more than on the count of operations.
  const Floats r2 = hn::Mul(r, r);
  const Floats low = Fma(hn::Set(df, 1.0f / 6), r, hn::Set(df, 0.5f));
  const Floats middle = Fma(hn::Set(df, 1.0f / 120), r, hn::Set(df, 1.0f / 24));
  const Floats high = Fma(hn::Set(df, 1.0f / 5040), r, hn::Set(df, 1.0f / 720));
  const Floats series = Fma(Fma(Fma(high, r2, middle), r2, low), r2, r);
  const Floats power = hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(du, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(df, -87.0f)), Fma(series, power, power));
}

// The same in two thirds of the operations, and exactly 1 at 0. It is within 2e-7 of e^x, but its
// relative error grows to 1e-6 at -87.
HWY_INLINE Floats QuickExp(Floats x) {
  // Adding this leaves n + 127, the exponent field of 2^n, in the low bits.
  const Floats shifter = hn::Set(df, 0x1.8p23f + 127);
  const Floats log2e = hn::Set(df, 1.44269504f);
  const Floats shifted = Fma(x, log2e, shifter);
  const Floats r = Fma(x, log2e, hn::Sub(shifter, shifted));
  // A minimax fit of 2^r for |r| <= 1/2.
  Floats p = hn::Set(df, 0.00132647273f);
  FUSENORM_UNROLL
  for (const float c : {0.00967151299f, 0.0555073358f, 0.240222424f, 0.693147004f, 1.0f})
    p = Fma(p, r, hn::Set(df, c));
  const Floats power = hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(du, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(df, -87.0f)), hn::Mul(p, power));
}

// x / (1 + e^-t), in a form that cannot overflow.
HWY_INLINE Floats TimesSigmoid(Floats x, Floats t) {
  const Floats e = ExpNonPositive(hn::Or(t, hn::SignBit(df)));
  const Floats numerator = hn::IfThenElse(hn::Lt(t, hn::Zero(df)), hn::Mul(x, e), x);
  return hn::Div(numerator, hn::Add(hn::Set(df, 1.0f), e));
}

HWY_INLINE Floats Silu(Floats x) { return TimesSigmoid(x, x); }

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_EXP_INL_H_
