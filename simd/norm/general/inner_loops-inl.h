// The general path's inner loops, with every option: x to s, and s to y.

#ifndef FUSENORM_SIMD_NORM_GENERAL_INNER_LOOPS_INL_H_
#define FUSENORM_SIMD_NORM_GENERAL_INNER_LOOPS_INL_H_

#include <bit>
#include <cmath>

#include "simd/norm/affine-inl.h"
#include "simd/norm/rows.h"
#include "simd/stats/stat_block-inl.h"
#include "simd/vec/chunk-inl.h"
#include "simd/vec/exp-inl.h"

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
  // Nor is MinGW's std::fma. A double that is rounded to odd then rounds to the right float.
  const double product = double{scale} * hn::GetLane(x), addend = hn::GetLane(residual);
  const double sum = product + addend, added = sum - product;
  const double lost = (product - (sum - added)) + (addend - added);
  const bool moves = std::abs(lost) > 0 && std::bit_cast<uint64_t>(sum) % 2 == 0;
  return hn::Set(df, static_cast<float>(moves ? std::nextafter(sum, lost * HUGE_VAL) : sum));
#else
  return hn::MulAdd(hn::Set(df, scale), x, residual);
#endif
}

// Whether the stored sum is the values to normalize, in float32.
HWY_INLINE bool SumServesAsBuffer(const NormCall& call) {
  return call.sum.data != nullptr && call.sum.type == FUSENORM_F32 &&
         !GateAt(call, FUSENORM_GATE_BEFORE, 0).present();
}

// Whether gated values can wait in y, whose lines then arrive while the SiLU is computed. Each
// group must be composed only once, since y may be an input.
HWY_INLINE bool YServesAsBuffer(const NormCall& call) {
  return GateAt(call, FUSENORM_GATE_BEFORE, 0).present() && call.y.type == FUSENORM_F32 &&
         call.width % kChunk == 0 && call.width <= kStatBlock && call.moments_out == nullptr &&
         call.part == nullptr;
}

// Whether the values to normalize are x itself, in float32.
HWY_INLINE bool NeedsNoBuffer(const NormCall& call) {
  return call.x.type == FUSENORM_F32 && call.x_scale == 1 && call.x_bias.data == nullptr &&
         call.x_norm == 0 && call.residual.data == nullptr && call.sum.data == nullptr &&
         !GateAt(call, FUSENORM_GATE_BEFORE, 0).present();
}

// For x_norm: fills `buffer` in whole chunks with what replaces `count` values of x.
inline HWY_NOINLINE void NormalizeX(const NormCall& call, InputElements x, size_t column,
                                    size_t count, double factor, float* buffer) {
  if (!FitsFloat(factor)) {
    for (size_t i = 0; i < count; ++i) buffer[i] = ExactlyScaled(x.Value(i), Moments{}, factor);
    x = {buffer, FUSENORM_F32};
    factor = 1;
  }
  const InputElements weight(call.x_weight);
  const Floats f = hn::Set(df, static_cast<float>(factor));
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    const Chunk v = x.Load(i, n);
    const Chunk w = LoadParameter(weight, column + i, n, 1.0f, call.weight_offset);
    const Chunk t =
        MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(hn::Mul(v.v[k], f), w.v[k]); });
    StoreChunk(RoundChunk(t, call.x.type), buffer + i);
  });
}

// Fills `buffer`, unless it is null, in whole chunks with the values to normalize from `count`
// columns of a row. `x` starts at those columns, and may be the buffer.
inline HWY_NOINLINE void ComposeBuffer(const NormCall& call, InputElements x, size_t row,
                                       size_t column, size_t count, bool store_sum, float* buffer) {
  const InputElements x_bias(call.x_bias);
  const InputElements residual(call.residual, row);
  const InputElements gate = GateAt(call, FUSENORM_GATE_BEFORE, row);
  const OutputElements sum(store_sum ? call.sum : fusenorm_output{}, row);
  const float scale = call.x_scale;
  const bool scaled = scale != 1;
  const fusenorm_type rounding = call.unrounded_sum ? FUSENORM_F32 : SumType(call, FUSENORM_F32);
  const auto loop = [&](const auto& typed) FUSENORM_LAMBDA {
    // With nothing else in the loop, the SiLU's constants stay in registers.
    if (gate.present() && !scaled && !x_bias.present() && !residual.present() &&
        call.sum.data == nullptr) {
      return ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
        StoreChunk(Gated(typed(x).Load(i, n), typed(gate).Load(column + i, n)), buffer + i);
      });
    }
    ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      const size_t at = column + i;
      Chunk s = typed(x).Load(i, n);
      if (x_bias.present()) {
        const Chunk b = typed(x_bias).Load(at, n);
        s = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Add(s.v[k], b.v[k]); });
      }
      if (residual.present()) {
        const Chunk r = typed(residual).Load(at, n);
        s = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return ScaledSum(scale, s.v[k], r.v[k]); });
      } else if (scaled) {
        s = MakeChunk([&](size_t k)
                          FUSENORM_LAMBDA { return hn::Mul(s.v[k], hn::Set(df, scale)); });
      }
      if (sum.present()) typed(sum).Store(s, at, n);
      if (buffer == nullptr) return;
      s = RoundChunk(s, rounding);
      if (gate.present()) s = Gated(s, typed(gate).Load(at, n));
      StoreChunk(s, buffer + i);
    });
  };
  WithCommonType(loop, x, x_bias, residual, gate, sum);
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

// FinishBuffer for any call.
template <bool kCentred>
HWY_NOINLINE void FinishWithOptions(const NormCall& call, Place place, const float* values,
                                    size_t count, Scale scale, OutputElements y) {
  const InputElements s(values, FUSENORM_F32);
  const Affine affine(call);
  const bool biased = call.has_bias();
  const InputElements gate = GateAt(call, FUSENORM_GATE_AFTER, place.row);
  const fusenorm_type rounding = call.round_normalized ? SumType(call, call.x.type) : FUSENORM_F32;
  const Floats mean = hn::Set(df, scale.mean);
  const Floats factor = hn::Set(df, scale.factor);
  const Floats shift = hn::Set(df, scale.shift);
  const auto loop = [&](const auto& typed) FUSENORM_LAMBDA {
    ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      Chunk v = s.Load(i, n);
      v = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
        return Normalized<kCentred>(v.v[k], mean, factor, shift);
      });
      v = RoundChunk(v, rounding);
      const Chunk w = affine.Weight(typed, place.weight_column + i, n);
      if (biased) {
        const Chunk b = affine.Bias(typed, place.weight_column + i, n);
        v = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Fma(v.v[k], w.v[k], b.v[k]); });
      } else {
        v = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(v.v[k], w.v[k]); });
      }
      if (gate.present()) v = Gated(v, typed(gate).Load(place.column + i, n));
      typed(y).Store(v, i, n);
    });
  };
  WithCommonType(loop, affine.weight, affine.bias, affine.scale, affine.shift, gate, y);
}

// Whether s becomes y by a weight alone or, for LayerNorm, a weight and a bias of one type.
HWY_INLINE bool NeedsNoOptions(const NormCall& call) {
  const bool usual_bias = call.kind == FUSENORM_LAYER_NORM
                              ? call.bias.data != nullptr && call.bias.type == call.weight.type
                              : call.bias.data == nullptr;
  return call.weight.data != nullptr && usual_bias && call.weight_offset == 0 &&
         !call.modulated() && !call.round_normalized &&
         !GateAt(call, FUSENORM_GATE_AFTER, 0).present();
}

// Gives y a chunk at a time, without a branch, for a call that NeedsNoOptions.
template <bool kCentred, class W, bool kSubtract = kCentred>
class PlainY {
 public:
  HWY_INLINE PlainY(const NormCall& call, size_t weight_column, const float* s, const Scale& scale)
      : s_(s),
        weight_(static_cast<const W*>(call.weight.data) + weight_column),
        bias_(kCentred ? static_cast<const W*>(call.bias.data) + weight_column : nullptr),
        mean_(hn::Set(df, scale.mean)),
        factor_(hn::Set(df, scale.factor)),
        shift_(hn::Set(df, scale.shift)) {}

  HWY_INLINE Chunk operator()(size_t i) const {
    return MakeChunk([&](size_t k) FUSENORM_LAMBDA {
      const size_t at = i + k * kLanes;
      const Floats z = Normalized<kCentred, kSubtract>(Widen(s_ + at), mean_, factor_, shift_);
      const Floats w = Widen(weight_ + at);
      return kCentred ? Fma(z, w, Widen(bias_ + at)) : hn::Mul(z, w);
    });
  }

 private:
  const float* s_;
  const W* weight_;
  const W* bias_;
  Floats mean_, factor_, shift_;
};

// Calls visit(i) for each of the whole chunks of [0, count), in the order that suits a loop that
// writes.
template <class Visitor>
HWY_INLINE void ForEachChunkToWrite(size_t count, const Visitor& visit) {
  for (size_t i = 0; i != count; i += kChunk) visit(kWriteBackwards ? count - kChunk - i : i);
}

// For whole chunks.
template <bool kCentred, class W, class Y>
HWY_NOINLINE void FinishPlainly(const NormCall& call, size_t weight_column, const float* s,
                                size_t count, const Scale& scale, Y* y) {
  const PlainY<kCentred, W> chunk_at(call, weight_column, s, scale);
  ForEachChunkToWrite(count, [&](size_t i) FUSENORM_LAMBDA { StoreChunk(chunk_at(i), y + i); });
}

// Writes y for `count` values of s.
template <bool kCentred>
HWY_NOINLINE void FinishBuffer(const NormCall& call, Place place, const float* values, size_t count,
                               Scale scale, OutputElements y) {
  const size_t plain = NeedsNoOptions(call) ? count - count % kChunk : 0;
  if (plain != 0) {
    VisitFloat(call.weight.type, [&]<class W>(W) {
      VisitFloat(y.type(), [&]<class Y>(Y) {
        FinishPlainly<kCentred, W>(call, place.weight_column, values, plain, scale,
                                   static_cast<Y*>(y.At(0)));
      });
    });
  }
  if (plain == count) return;
  FinishWithOptions<kCentred>(call, place.After(plain), values + plain, count - plain, scale,
                              y.From(plain));
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_GENERAL_INNER_LOOPS_INL_H_
