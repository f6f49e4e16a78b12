// Consecutive values of a type that IsRowType, to and from float32.

#ifndef FUSENORM_SIMD_QUANT_ROW_INL_H_
#define FUSENORM_SIMD_QUANT_ROW_INL_H_

#include <algorithm>

#include "simd/quant/q8_0.h"
#include "simd/quant/q8_k.h"
#include "simd/quant/quantize.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET

HWY_INLINE void ScaleCodes(const int8_t* codes, size_t count, float scale, float* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    const auto some = hn::LoadU(hn::Rebind<int8_t, FloatTag>(), codes + i);
    Narrow(hn::Mul(hn::ConvertTo(df, hn::PromoteTo(di, some)), hn::Set(df, scale)), to + i);
  }
}

// Exact, but for the rounding of Q8_K's scale times a code.
HWY_INLINE void WidenRow(const void* from, fusenorm_type type, size_t count, float* to) {
  if (IsFloat(type)) {
    return ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      OutputElements(to, FUSENORM_F32).Store(InputElements(from, type).Load(i, n), i, n);
    });
  }
  if (type == FUSENORM_Q8_0) {
    const auto* block = static_cast<const QuantBlockQ8_0*>(from);
    for (size_t i = 0; i < count; i += QuantBlockQ8_0::kValues, ++block) {
      ScaleCodes(block->codes, QuantBlockQ8_0::kValues, ToFloat(F16{block->scale}), to + i);
    }
  } else {
    const auto* block = static_cast<const QuantBlockQ8_K*>(from);
    for (size_t i = 0; i < count; i += QuantBlockQ8_K::kValues, ++block) {
      ScaleCodes(block->codes, QuantBlockQ8_K::kValues, block->scale, to + i);
    }
  }
}

// Rounds or quantizes.
HWY_INLINE void NarrowRow(const float* from, size_t count, fusenorm_type type, void* to) {
  if (IsFloat(type)) {
    return ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      OutputElements(to, type).Store(InputElements(from, FUSENORM_F32).Load(i, n), i, n);
    });
  }
  for (size_t i = 0; i < count; i += kQuantizedAtOnce) {
    QuantizerOf(type)(from + i, std::min(kQuantizedAtOnce, count - i),
                      static_cast<std::byte*>(to) + InfoOf(type).BytesOf(i),
                      {reinterpret_cast<uintptr_t>(from), 0});
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_QUANT_ROW_INL_H_
