// Activation functions of one vector. Each turns a NaN into a NaN, and none overflows.

#ifndef FUSENORM_SIMD_VEC_ACTIVATION_INL_H_
#define FUSENORM_SIMD_VEC_ACTIVATION_INL_H_

#include "fusenorm/product.h"
#include "simd/dispatch/per_target.h"
#include "simd/vec/exp-inl.h"

FUSENORM_BEGIN_TARGET

HWY_INLINE Floats Tanh(Floats x) {
  const Floats one = hn::Set(df, 1.0f);
  const Floats e = ExpNonPositive(hn::Mul(hn::Abs(x), hn::Set(df, -2.0f)));
  const Floats far = hn::CopySignToAbs(hn::Div(hn::Sub(one, e), hn::Add(one, e)), x);
  // 1 - e cancels near 0, where a soft cap then magnifies the error. Taylor's series serves there.
  const Floats square = hn::Mul(x, x);
  Floats p = Fma(hn::Set(df, 62.0f / 2835), square, hn::Set(df, -17.0f / 315));
  p = Fma(p, square, hn::Set(df, 2.0f / 15));
  p = Fma(p, square, hn::Set(df, -1.0f / 3));
  const Floats near = Fma(hn::Mul(p, square), x, x);
  return hn::IfThenElse(hn::Lt(square, hn::Set(df, 0.09f)), near, far);
}

// cap * tanh(x * scale / cap)
HWY_INLINE Floats SoftCap(Floats x, float scale, float cap) {
  return hn::Mul(hn::Set(df, cap), Tanh(hn::Mul(x, hn::Set(df, scale / cap))));
}

// x times the normal distribution function, whose tail is erfc(|x| / sqrt 2) / 2 by formula 7.1.26
// of Abramowitz and Stegun: within 1e-7.
HWY_INLINE Floats Gelu(Floats x) {
  const Floats one = hn::Set(df, 1.0f);
  const Floats t = hn::Div(one, Fma(hn::Abs(x), hn::Set(df, 0.3275911f * 0.70710678f), one));
  Floats p = Fma(hn::Set(df, 1.061405429f / 2), t, hn::Set(df, -1.453152027f / 2));
  p = Fma(p, t, hn::Set(df, 1.421413741f / 2));
  p = Fma(p, t, hn::Set(df, -0.284496736f / 2));
  p = Fma(p, t, hn::Set(df, 0.254829592f / 2));
  const Floats density = QuickExp(hn::Mul(hn::Mul(x, hn::Set(df, -0.5f)), x));
  const Floats tail = hn::Mul(hn::Mul(p, t), density);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, hn::Zero(df)), tail, hn::Sub(one, tail)));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), and u = sqrt(2 / pi) * (x + 0.044715 x^3).
HWY_INLINE Floats GeluTanh(Floats x) {
  constexpr float kSlope = 1.59576912f;
  const Floats factor = Fma(hn::Mul(x, x), hn::Set(df, kSlope * 0.044715f), hn::Set(df, kSlope));
  return TimesSigmoid(x, hn::Mul(x, factor));
}

template <fusenorm_function kActivation>
HWY_INLINE Floats Activate(Floats x, [[maybe_unused]] float cap) {
  if constexpr (kActivation == FUSENORM_APPLY_GELU) return Gelu(x);
  if constexpr (kActivation == FUSENORM_APPLY_GELU_TANH) return GeluTanh(x);
  if constexpr (kActivation == FUSENORM_APPLY_QUICK_GELU) {
    return TimesSigmoid(x, hn::Mul(x, hn::Set(df, 1.702f)));
  }
  if constexpr (kActivation == FUSENORM_APPLY_SILU) return Silu(x);
  if constexpr (kActivation == FUSENORM_APPLY_RELU) {
    return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(df)), x);
  }
  if constexpr (kActivation == FUSENORM_APPLY_SOFT_CAP) return SoftCap(x, 1.0f, cap);
  return x;
}

template <fusenorm_function kActivation>
HWY_INLINE Floats ActivateGated(Floats gate, Floats x, float cap) {
  if constexpr (kActivation == FUSENORM_APPLY_CLAMPED_SWIGLU) {
    // By comparisons, which keep a NaN on every target.
    const Floats most = hn::Set(df, cap), least = hn::Set(df, -cap);
    const auto cut = [&](Floats v)
                         FUSENORM_LAMBDA { return hn::IfThenElse(hn::Gt(v, most), most, v); };
    const Floats clamped = hn::IfThenElse(hn::Lt(x, least), least, cut(x));
    return hn::Mul(Activate<FUSENORM_APPLY_QUICK_GELU>(cut(gate), cap),
                   hn::Add(clamped, hn::Set(df, 1.0f)));
  } else {
    return hn::Mul(Activate<kActivation>(gate, cap), x);
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_ACTIVATION_INL_H_
