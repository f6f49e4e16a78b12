// Loads and stores at a row's end. They touch no more than `count` floats, and a whole vector if
// there are that many.

#ifndef FUSENORM_SIMD_VEC_PARTIAL_INL_H_
#define FUSENORM_SIMD_VEC_PARTIAL_INL_H_

#include <cstring>

#include "simd/dispatch/per_target.h"

FUSENORM_BEGIN_TARGET

HWY_INLINE Floats LoadUpTo(const float* from, size_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(df, from);
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return hn::LoadU(df, lanes);
}

HWY_INLINE void StoreUpTo(Floats v, float* to, size_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(v, df, to);
  float lanes[kLanes];
  hn::StoreU(v, df, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_PARTIAL_INL_H_
