// Loads one vector of any element type as float32, and stores one back, rounding ties to even.

#ifndef FUSENORM_SIMD_VEC_CONVERT_INL_H_
#define FUSENORM_SIMD_VEC_CONVERT_INL_H_

#include <type_traits>

#include "simd/base/elements.h"
#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR

// Highway's portable f16 conversions turn Inf and NaN into finite numbers.
template <class D, class T>
HWY_INLINE hn::Vec<D> Widen(D d, const T* from) {
  return hn::Set(d, ToFloat(*from));
}

template <class T>
HWY_INLINE void Narrow(Floats v, T* to) {
  *to = FromFloat<T>(hn::GetLane(v));
}

#else

inline constexpr hn::Rebind<uint16_t, FloatTag> dh;
inline constexpr hn::Rebind<hwy::float16_t, FloatTag> df16;

template <class D>
HWY_INLINE hn::Vec<D> Widen(D d, const float* from) {
  return hn::LoadU(d, from);
}
template <class D>
HWY_INLINE hn::Vec<D> Widen(D d, const Bf16* from) {
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), &from->bits);
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
}
template <class D>
HWY_INLINE hn::Vec<D> Widen(D d, const F16* from) {
  using Half = hwy::float16_t;
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Half, D>(), reinterpret_cast<const Half*>(from)));
}

// The bf16 nearest to each lane, in the lane's upper half; the lower half is garbage. Highway's
// DemoteTo truncates before version 1.2.
HWY_INLINE hn::Vec<decltype(du)> NearestBf16(Floats v) {
  const auto bits = hn::BitCast(du, v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  const auto rounded = hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd);
  return hn::Or(rounded, hn::BitCast(du, hn::VecFromMask(df, hn::IsNaN(v))));
}

HWY_INLINE void Narrow(Floats v, float* to) { hn::StoreU(v, df, to); }
HWY_INLINE void Narrow(Floats v, Bf16* to) {
  const hn::RebindToSigned<decltype(dh)> d16;
  const auto upper = hn::ShiftRight<16>(hn::BitCast(di, NearestBf16(v)));
  hn::StoreU(hn::DemoteTo(d16, upper), d16, reinterpret_cast<int16_t*>(to));
}
HWY_INLINE void Narrow(Floats v, F16* to) {
  hn::StoreU(hn::DemoteTo(df16, v), df16, reinterpret_cast<hwy::float16_t*>(to));
}

#endif  // FUSENORM_SCALAR

template <class T>
HWY_INLINE Floats Widen(const T* from) {
  return Widen(df, from);
}

// VisitFloat for a FUSENORM_LAMBDA, which can be inlined only into this target's own code.
template <class Visitor>
HWY_INLINE decltype(auto) InlineVisitFloat(fusenorm_type type, const Visitor& visit) {
  FUSENORM_SWITCH_ON_FLOAT(type, visit);
}

// The nearest value that T can hold.
template <class T>
HWY_INLINE Floats RoundTo(Floats v) {
#if FUSENORM_SCALAR
  return hn::Set(df, ToFloat(FromFloat<T>(hn::GetLane(v))));
#else
  if constexpr (std::is_same_v<T, F16>) return hn::PromoteTo(df, hn::DemoteTo(df16, v));
  if constexpr (std::is_same_v<T, Bf16>) {
    return hn::BitCast(df, hn::And(NearestBf16(v), hn::Set(du, 0xFFFF0000)));
  }
  return v;
#endif
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_CONVERT_INL_H_
