// Turns a tile's sums into outputs: bias, activation and gate, and then y's type.

#ifndef FUSENORM_SIMD_PRODUCT_FINISH_INL_H_
#define FUSENORM_SIMD_PRODUCT_FINISH_INL_H_

#include <algorithm>

#include "simd/product/product.h"
#include "simd/quant/row-inl.h"
#include "simd/vec/activation-inl.h"

FUSENORM_BEGIN_TARGET

// `sums` is [chunks, rows, kChunk], and the gate's lie `to_gate` further on. Outputs that are still
// to be quantized replace their sums.
template <fusenorm_function kActivation>
void ApplyWith(const ProductCall& call, float* sums, size_t to_gate, Range rows, Range chunks) {
  const bool gated = call.gated;
  const float cap = call.cap;
  const size_t first = chunks.begin * kChunk;
  const fusenorm_output y = call.y;
  ForEachChunk(std::min(chunks.size() * kChunk, call.weights.outputs - first),
               [&](size_t i, size_t n) FUSENORM_LAMBDA {
                 const Chunk bias =
                     LoadParameter(InputElements(call.bias), first + i, n, /*absent=*/0, 0);
                 const Chunk gate_bias =
                     LoadParameter(InputElements(call.gate_bias), first + i, n, /*absent=*/0, 0);
                 for (size_t r = rows.begin; r < rows.end; ++r, sums += kChunk) {
                   const Chunk outputs = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                     const float* sum = sums + k * kLanes;
                     const Floats plain = hn::Add(hn::Load(df, sum), bias.v[k]);
                     if (!gated) return Activate<kActivation>(plain, cap);
                     return ActivateGated<kActivation>(
                         hn::Add(hn::Load(df, sum + to_gate), gate_bias.v[k]), plain, cap);
                   });
                   IsFloat(y.type) ? OutputElements(y, call.RowOfY(r)).Store(outputs, first + i, n)
                                   : StoreChunk(outputs, sums);
                 }
               });
}

// Quantizing is quicker in bulk, so it takes the outputs as they lie, and then sorts the quant
// blocks.
inline void QuantizeOutputs(const ProductCall& call, const float* outputs, Range rows,
                            Range chunks) {
  const fusenorm_output y = call.y;
  constexpr size_t kAtOnce = kQuantizedAtOnce / kChunk;
  QuantBlockQ8_0 quantized[kAtOnce];
  size_t row = rows.begin, chunk = chunks.begin;
  for (size_t left = rows.size() * chunks.size(); left > 0; outputs += kQuantizedAtOnce) {
    const size_t count = std::min(left, kAtOnce);
    NarrowRow(outputs, count * kChunk, FUSENORM_Q8_0, quantized);
    for (size_t i = 0; i < count; ++i) {
      reinterpret_cast<QuantBlockQ8_0*>(static_cast<std::byte*>(y.data) +
                                        call.RowOfY(row) * y.stride)[chunk] = quantized[i];
      if (++row == rows.end) row = rows.begin, ++chunk;
    }
    left -= count;
  }
}

HWY_INLINE void ApplyToSums(const ProductCall& call, float* sums, size_t to_gate, Range rows,
                            Range chunks) {
  switch (call.activation) {
    case FUSENORM_APPLY_NOTHING:
      return ApplyWith<FUSENORM_APPLY_NOTHING>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_GELU:
      return ApplyWith<FUSENORM_APPLY_GELU>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_GELU_TANH:
      return ApplyWith<FUSENORM_APPLY_GELU_TANH>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_QUICK_GELU:
      return ApplyWith<FUSENORM_APPLY_QUICK_GELU>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_SILU:
      return ApplyWith<FUSENORM_APPLY_SILU>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_RELU:
      return ApplyWith<FUSENORM_APPLY_RELU>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_SOFT_CAP:
      return ApplyWith<FUSENORM_APPLY_SOFT_CAP>(call, sums, to_gate, rows, chunks);
    case FUSENORM_APPLY_CLAMPED_SWIGLU:
      return ApplyWith<FUSENORM_APPLY_CLAMPED_SWIGLU>(call, sums, to_gate, rows, chunks);
  }
}

HWY_INLINE void Finish(const ProductCall& call, float* sums, size_t to_gate, Range rows,
                       Range chunks) {
  ApplyToSums(call, sums, to_gate, rows, chunks);
  if (!IsFloat(call.y.type)) QuantizeOutputs(call, sums, rows, chunks);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_FINISH_INL_H_
