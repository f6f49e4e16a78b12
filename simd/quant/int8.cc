// Plain int8 codes, with one scale for a row or for the call.

#include <cstring>

#include "simd/quant/codes-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

template <class Quotient>
HWY_INLINE void StoreQuotients(const float* values, size_t count, int8_t* codes, Lookahead ahead,
                               const Quotient& quotient) {
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    FetchChunkAhead(ahead);
    const Chunk quotients = MakeChunk(
        [&](size_t k) FUSENORM_LAMBDA { return quotient(Widen(values + i + k * kLanes)); });
    if (n == kChunk) return StoreCodes(quotients, codes + i);
    int8_t padded[kChunk];
    StoreCodes(quotients, padded);
    std::memcpy(codes + i, padded, n);
  });
}

}  // namespace

float LargestMagnitude(const float* values, size_t count, float so_far) {
  Magnitudes lanes = hn::BitCast(di, hn::Set(df, so_far));
  const InputElements input(values, FUSENORM_F32);
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    lanes = hn::Max(lanes, MagnitudesOf(input.Load(i, n)));
  });
  return Largest(lanes);
}

void QuantizeI8(const float* values, size_t count, float largest, float scale, int8_t* codes,
                Lookahead ahead) {
  if (!(scale > 0)) {
    std::memset(codes, 0, count);
    return;
  }
  if (QuickDivision::Suits(largest, scale)) {
    return StoreQuotients(values, count, codes, ahead, QuickDivision(scale));
  }
  StoreQuotients(values, count, codes, ahead, [&](Floats value) FUSENORM_LAMBDA {
    const Floats q = hn::Div(value, hn::Set(df, scale));
    const Floats clamped = hn::Min(hn::Max(q, hn::Set(df, -128.0f)), hn::Set(df, 127.0f));
    return hn::IfThenZeroElse(hn::IsNaN(q), clamped);
  });
}

FUSENORM_END_TARGET
