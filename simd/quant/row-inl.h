// Consecutive values of a float type or Q8_0, to and from float32.

#ifndef FUSENORM_SIMD_QUANT_ROW_INL_H_
#define FUSENORM_SIMD_QUANT_ROW_INL_H_

#include <algorithm>

#include "simd/quant/q8_0.h"
#include "simd/quant/quantize.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET

// Exact.
HWY_INLINE void WidenRow(const void* from, fusenorm_type type, size_t count, float* to) {
  if (IsFloat(type)) {
    return ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      OutputElements(to, FUSENORM_F32).Store(InputElements(from, type).Load(i, n), i, n);
    });
  }
  const auto* quant_block = static_cast<const QuantBlockQ8_0*>(from);
  for (size_t i = 0; i < count; i += kChunk, ++quant_block) {
    const Floats scale = hn::Set(df, ToFloat(F16{quant_block->scale}));
    StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                 const auto codes =
                     hn::LoadU(hn::Rebind<int8_t, FloatTag>(), quant_block->codes + k * kLanes);
                 return hn::Mul(hn::ConvertTo(df, hn::PromoteTo(di, codes)), scale);
               }),
               to + i);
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
    QuantizeQ8_0(from + i, std::min(kQuantizedAtOnce, count - i),
                 static_cast<QuantBlockQ8_0*>(to) + i / kChunk,
                 {reinterpret_cast<uintptr_t>(from), 0});
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_QUANT_ROW_INL_H_
