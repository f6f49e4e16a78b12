// Quantizes to Q8_0.

#include "simd/quant/q8_0.h"

#include <bit>
#include <cstring>

#include "simd/quant/codes-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// Lane i of the result is the largest magnitude in chunk i of `values`, for each i < chunks.
template <size_t kCount = kLanes>
HWY_INLINE Magnitudes LargestOfEachChunk(const float* values, size_t chunks, size_t first = 0) {
  if constexpr (kCount == 1) {
    return first < chunks ? MagnitudesOf(LoadChunk(values + first * kChunk)) : hn::Zero(di);
  } else {
#if !FUSENORM_SCALAR
    const Magnitudes low = LargestOfEachChunk<kCount / 2>(values, chunks, first);
    const Magnitudes high = LargestOfEachChunk<kCount / 2>(values, chunks, first + kCount / 2);
    return hn::Max(hn::ConcatEven(di, high, low), hn::ConcatOdd(di, high, low));
#endif
  }
}

}  // namespace

// Every quant block's scale comes first, a vector of them at a time, so that no quant block waits
// for its own.
void QuantizeQ8_0(const float* values, size_t count, void* to, Lookahead ahead) {
  auto* quant_blocks = static_cast<QuantBlockQ8_0*>(to);
  static_assert(QuantBlockQ8_0::kValues == kChunk);
  const size_t chunks = count / kChunk;
  float largest[kQuantizedAtOnce / kChunk];
  float factors[kQuantizedAtOnce / kChunk];
  F16 scales[kQuantizedAtOnce / kChunk];
  for (size_t i = 0; i < chunks; i += kLanes) {
    Narrow(hn::BitCast(df, LargestOfEachChunk(values + i * kChunk, chunks - i)), largest + i);
  }
  const Floats top = hn::Set(df, 127.0f);
  for (size_t i = 0; i < chunks; i += kLanes) {
    const Floats most = Widen(largest + i);
    const auto usable = hn::Ge(most, hn::Set(df, kSmallestQ8));
    Narrow(hn::IfThenElseZero(usable, hn::Div(top, most)), factors + i);
    Narrow(hn::Div(most, top), scales + i);
  }
  for (size_t i = 0; i < chunks; ++i) {
    FetchChunkAhead(ahead);
    quant_blocks[i].scale = scales[i].bits;
    if (HWY_LIKELY(std::bit_cast<uint32_t>(factors[i]) != 0)) {
      StoreProducts(values + i * kChunk, factors[i], quant_blocks[i].codes);
    } else {
      std::memset(quant_blocks[i].codes, 0, kChunk);
    }
  }
}

FUSENORM_END_TARGET
