// Conversions of the float types, one value at a time.

#ifndef FUSENORM_SIMD_BASE_ELEMENTS_H_
#define FUSENORM_SIMD_BASE_ELEMENTS_H_

#include <bit>
#include <cstddef>
#include <cstdint>

#include "simd/base/types.h"

namespace fusenorm {

inline float ToFloat(float value) { return value; }
inline float ToFloat(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }
inline float ToFloat(F16 value) {
  const uint32_t sign = uint32_t{value.bits & 0x8000u} << 16;
  const uint32_t magnitude = value.bits & 0x7FFFu;
  if (magnitude < 0x0400) {  // Zero or subnormal: a count of 2^-24.
    return std::bit_cast<float>(sign |
                                std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f));
  }
  const uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

// Element i of a dense array of a type that IsFloat.
inline float ValueAt(const void* data, fusenorm_type type, size_t i) {
  return VisitFloat(type, [&]<class T>(T) { return ToFloat(static_cast<const T*>(data)[i]); });
}

// Rounds to nearest, ties to even. A NaN stays a NaN.
template <class T>
T FromFloat(float value);

template <>
inline float FromFloat<float>(float value) {
  return value;
}

template <>
inline Bf16 FromFloat<Bf16>(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return {static_cast<uint16_t>((bits >> 16) | 0x40)};
  return {static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)};
}

template <>
inline F16 FromFloat<F16>(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  uint32_t half = 0;
  if (magnitude >= 0x47800000) {  // 65536 and up, Inf or NaN.
    half = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
  } else if (magnitude < 0x38800000) {  // Subnormal: adding 0.5 rounds to a multiple of 2^-24.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3F000000;
  } else {
    half = (magnitude - ((127 - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  }
  return {static_cast<uint16_t>(((bits >> 16) & 0x8000) | half)};
}

}  // namespace fusenorm

#endif  // FUSENORM_SIMD_BASE_ELEMENTS_H_
