// Loads one vector of any element type as float32, and stores one back, rounding ties to even.

#ifndef FUSENORM_SIMD_CONVERT_INL_H_
#define FUSENORM_SIMD_CONVERT_INL_H_

#include <type_traits>

#include "elements.h"
#include "per_target.h"

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR

// Highway's portable f16 conversions turn Inf and NaN into finite numbers.
template <class T>
HWY_INLINE Floats Widen(const T* from) {
  return hn::Set(df, ToFloat(*from));
}

template <class T>
HWY_INLINE void Narrow(Floats v, T* to) {
  *to = FromFloat<T>(hn::GetLane(v));
}

#else

inline constexpr hn::Rebind<uint16_t, FloatTag> dh;
inline constexpr hn::Rebind<hwy::float16_t, FloatTag> df16;

HWY_INLINE Floats Widen(const float* from) { return hn::LoadU(df, from); }
HWY_INLINE Floats Widen(const Bf16* from) {
  return hn::BitCast(df, hn::ShiftLeft<16>(hn::PromoteTo(du, hn::LoadU(dh, &from->bits))));
}
HWY_INLINE Floats Widen(const F16* from) {
  return hn::PromoteTo(df, hn::LoadU(df16, reinterpret_cast<const hwy::float16_t*>(from)));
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

#endif  // FUSENORM_SIMD_CONVERT_INL_H_
