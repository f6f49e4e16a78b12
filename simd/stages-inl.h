// The tiled path's elementwise stages, with every option: x to s, and s to y.

#ifndef FUSENORM_SIMD_STAGES_INL_H_
#define FUSENORM_SIMD_STAGES_INL_H_

#include <cmath>

#include "chunk-inl.h"
#include "exp-inl.h"
#include "norm_kernels.h"
#include "quantize.h"
#include "statistics-inl.h"

FUSENORM_BEGIN_TARGET

// The type that s is rounded to, with `otherwise` for a call that has no sum and no residual.
HWY_INLINE fusenorm_type SumType(const NormCall& call, fusenorm_type otherwise) {
  if (call.sum.data != nullptr) return call.sum.type;
  return call.residual.data != nullptr ? call.residual.type : otherwise;
}

HWY_INLINE InputElements GateAt(const NormCall& call, fusenorm_gate_position position, size_t row) {
  return InputElements(call.gate_position == position ? call.gate : fusenorm_input{}, row);
}

HWY_INLINE Chunk Gated(const Chunk& values, const Chunk& gate) {
  return MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(values.v[k], Silu(gate.v[k])); });
}

// The contract defines s by a true fma, which Fma is not on the baseline.
HWY_INLINE Floats ScaledSum(float scale, Floats x, Floats residual) {
#if FUSENORM_SCALAR
  if (scale == 1) return hn::Add(x, residual);
  return hn::Set(df, std::fma(scale, hn::GetLane(x), hn::GetLane(residual)));
#else
  return hn::MulAdd(hn::Set(df, scale), x, residual);
#endif
}

// Whether the values to normalize are x itself, in float32.
HWY_INLINE bool NeedsNoTile(const NormCall& call) {
  return call.x.type == FUSENORM_F32 && call.x_scale == 1 && call.x_bias.data == nullptr &&
         call.residual.data == nullptr && call.sum.data == nullptr &&
         !GateAt(call, FUSENORM_GATE_BEFORE, 0).present();
}

// Fills `tile`, in whole chunks, with the values to normalize from `count` columns of a row.
inline HWY_NOINLINE void ComposeTile(const NormCall& call, size_t row, size_t column, size_t count,
                                     bool store_sum, float* tile) {
  const InputElements x(call.x, row);
  const InputElements x_bias(call.x_bias);
  const InputElements residual(call.residual, row);
  const InputElements gate = GateAt(call, FUSENORM_GATE_BEFORE, row);
  const OutputElements sum(store_sum ? call.sum : fusenorm_output{}, row);
  const float scale = call.x_scale;
  const bool scaled = scale != 1;
  const fusenorm_type rounding = call.unrounded_sum ? FUSENORM_F32 : SumType(call, FUSENORM_F32);
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    const size_t at = column + i;
    Chunk s = x.Load(at, n);
    if (x_bias.present()) {
      const Chunk b = x_bias.Load(at, n);
      s = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Add(s.v[k], b.v[k]); });
    }
    if (residual.present()) {
      const Chunk r = residual.Load(at, n);
      s = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return ScaledSum(scale, s.v[k], r.v[k]); });
    } else if (scaled) {
      s = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(s.v[k], hn::Set(df, scale)); });
    }
    if (sum.present()) sum.Store(s, at, n);
    s = RoundChunk(s, rounding);
    if (gate.present()) s = Gated(s, gate.Load(at, n));
    StoreChunk(s, tile + i);
  });
}

// Where in the call some values of s belong.
struct Place {
  size_t row;
  size_t column;
  size_t weight_column;

  HWY_INLINE Place After(size_t count) const {
    return {row, column + count, weight_column + count};
  }
};

// FinishTile for any call.
template <bool kCentred>
HWY_NOINLINE void FinishWithOptions(const NormCall& call, Place place, const float* values,
                                    size_t count, Scale scale, OutputElements y) {
  const InputElements s(values, FUSENORM_F32);
  const InputElements weight(call.weight);
  const InputElements bias(call.bias);
  const InputElements gate = GateAt(call, FUSENORM_GATE_AFTER, place.row);
  const float offset = call.weight_offset;
  const fusenorm_type rounding = call.round_normalized ? SumType(call, call.x.type) : FUSENORM_F32;
  const Floats mean = hn::Set(df, scale.mean);
  const Floats factor = hn::Set(df, scale.factor);
  const Floats shift = hn::Set(df, scale.shift);
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    Chunk v = s.Load(i, n);
    v = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
      return Normalized<kCentred>(v.v[k], mean, factor, shift);
    });
    v = RoundChunk(v, rounding);
    const Chunk w = LoadParameter(weight, place.weight_column + i, n, 1.0f, offset);
    if (bias.present()) {
      const Chunk b = bias.Load(place.weight_column + i, n);
      v = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Fma(v.v[k], w.v[k], b.v[k]); });
    } else {
      v = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(v.v[k], w.v[k]); });
    }
    if (gate.present()) v = Gated(v, gate.Load(place.column + i, n));
    y.Store(v, i, n);
  });
}

// The same for whole chunks of a call that NeedsNoOptions, without a branch. Like WriteBlocks, it
// goes backwards. Returns the largest of `largest` and, if kMeasure, every |y|.
template <bool kCentred, bool kMeasure, class W, class Y>
HWY_NOINLINE float FinishPlainly(const float* s, const W* weight, const W* bias, size_t count,
                                 Scale scale, Y* y, float largest) {
  const Floats mean = hn::Set(df, scale.mean);
  const Floats factor = hn::Set(df, scale.factor);
  const Floats shift = hn::Set(df, scale.shift);
  Magnitudes lanes = hn::BitCast(di, hn::Set(df, largest));
  for (size_t i = count; i != 0;) {
    i -= kChunk;
    const Chunk chunk = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
      const size_t at = i + k * kLanes;
      const Floats z = Normalized<kCentred>(Widen(s + at), mean, factor, shift);
      const Floats w = Widen(weight + at);
      return kCentred ? Fma(z, w, Widen(bias + at)) : hn::Mul(z, w);
    });
    if constexpr (kMeasure) lanes = hn::Max(lanes, MagnitudesOf(chunk));
    StoreChunk(chunk, y + i);
  }
  return kMeasure ? Largest(lanes) : largest;
}

// Whether s becomes y by a weight alone or, for LayerNorm, a weight and a bias of one type.
HWY_INLINE bool NeedsNoOptions(const NormCall& call) {
  const bool usual_bias = call.kind == FUSENORM_LAYER_NORM
                              ? call.bias.data != nullptr && call.bias.type == call.weight.type
                              : call.bias.data == nullptr;
  return call.weight.data != nullptr && usual_bias && call.weight_offset == 0 &&
         !call.round_normalized && !GateAt(call, FUSENORM_GATE_AFTER, 0).present();
}

// Writes y for `count` values of s. Unless `largest` is null, y is float32, and it is raised to the
// largest |y|.
template <bool kCentred>
HWY_NOINLINE void FinishTile(const NormCall& call, Place place, const float* values, size_t count,
                             Scale scale, OutputElements y, float* largest) {
  const size_t plain = NeedsNoOptions(call) ? count - count % kChunk : 0;
  const auto finish_plainly = [&]<class W>(W) {
    const W* weight = static_cast<const W*>(call.weight.data) + place.weight_column;
    const W* bias =
        kCentred ? static_cast<const W*>(call.bias.data) + place.weight_column : nullptr;
    if (largest != nullptr) {
      *largest = FinishPlainly<kCentred, true>(values, weight, bias, plain, scale,
                                               static_cast<float*>(y.At(0)), *largest);
      return;
    }
    VisitFloat(y.type(), [&]<class Y>(Y) {
      FinishPlainly<kCentred, false>(values, weight, bias, plain, scale, static_cast<Y*>(y.At(0)),
                                     0);
    });
  };
  if (plain != 0) VisitFloat(call.weight.type, finish_plainly);
  if (plain == count) return;
  FinishWithOptions<kCentred>(call, place.After(plain), values + plain, count - plain, scale,
                              y.From(plain));
  if (largest != nullptr) {
    *largest = LargestMagnitude(static_cast<float*>(y.At(plain)), count - plain, *largest);
  }
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_STAGES_INL_H_
