// The usual int8 call, one stat block to a row and no options, in the fewest loops.

#ifndef FUSENORM_SIMD_NORM_GENERAL_INT8_ROW_INL_H_
#define FUSENORM_SIMD_NORM_GENERAL_INT8_ROW_INL_H_

#include "simd/norm/general/inner_loops-inl.h"
#include "simd/norm/paths-inl.h"
#include "simd/quant/codes-inl.h"

FUSENORM_BEGIN_TARGET

// Quantizing leaves the memory system idle, so it fetches the same columns of the next row.
HWY_INLINE Lookahead NextRowOfX(const NormCall& call, size_t row, size_t column) {
  return {reinterpret_cast<uintptr_t>(InputElements(call.x, row).At(column)) + call.x.stride,
          kChunk * ElementBytes(call.x.type)};
}

// A per-token scale has to wait for the whole row, which goes through `buffer`. A fixed scale is
// taken on trust, and the loop that uses it finds out whether it suited.
template <bool kCentred, class W, bool kSubtract>
HWY_NOINLINE bool Int8Row(const NormCall& call, size_t row, const float* s, const Scale& scale,
                          float* buffer) {
  const PlainY<kCentred, W, kSubtract> y_at(call, 0, s, scale);
  const size_t count = call.cols;
  int8_t* codes = RowOf<int8_t>(call.y, row);
  Lookahead ahead = NextRowOfX(call, row, 0);
  const auto store = [&](const Chunk& y, const QuickDivision& divide, size_t i) FUSENORM_LAMBDA {
    FetchChunkAhead(ahead);
    StoreCodes(MakeChunk([&](size_t k) FUSENORM_LAMBDA { return divide(y.v[k]); }), codes + i);
  };

  Magnitudes lanes = hn::Zero(di);
  if (call.y_fixed_scale != 0) {
    const QuickDivision divide(call.y_fixed_scale);
    ForEachChunkToWrite(count, [&](size_t i) FUSENORM_LAMBDA {
      const Chunk y = y_at(i);
      lanes = hn::Max(lanes, MagnitudesOf(y));
      store(y, divide, i);
    });
    return QuickDivision::Suits(Largest(lanes), call.y_fixed_scale);
  }

  ForEachChunkToWrite(count, [&](size_t i) FUSENORM_LAMBDA {
    const Chunk y = y_at(i);
    lanes = hn::Max(lanes, MagnitudesOf(y));
    StoreChunk(y, buffer + i);
  });
  const float largest = Largest(lanes);
  if (!QuickDivision::Suits(largest, largest / 127)) return false;
  call.y_scales[row] = largest / 127;
  const QuickDivision divide(largest / 127);
  for (size_t i = 0; i != count; i += kChunk) store(LoadChunk(buffer + i), divide, i);
  return true;
}

// Returns false if the row has still to be written, which is so for any other call.
template <bool kCentred>
HWY_INLINE bool QuantizeWholeRow(const NormCall& call, size_t row, const float* s, size_t count,
                                 const Scale& scale, float* buffer) {
  if (FUSENORM_SCALAR || call.y.type != FUSENORM_I8 || count != call.cols || count > kStatBlock ||
      count % kChunk != 0 || !NeedsNoOptions(call) || call.part != nullptr) {
    return false;
  }
  return VisitFloat(call.weight.type, [&]<class W>(W) {
    return (scale.mean == 0 ? Int8Row<kCentred, W, false>
                            : Int8Row<kCentred, W, kCentred>)(call, row, s, scale, buffer);
  });
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_GENERAL_INT8_ROW_INL_H_
