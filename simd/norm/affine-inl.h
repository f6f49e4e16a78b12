// The weight and the bias that z meets, with a sample's scale and shift folded into them.

#ifndef FUSENORM_SIMD_NORM_AFFINE_INL_H_
#define FUSENORM_SIMD_NORM_AFFINE_INL_H_

#include "simd/norm/rows.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET

struct Affine {
  HWY_INLINE explicit Affine(const NormCall& call)
      : weight(call.weight),
        bias(call.bias),
        scale(call.scale),
        shift(call.shift),
        offset(call.weight_offset) {}

  // `typed` is as in WithCommonType.
  template <class Typed>
  HWY_INLINE Chunk Weight(const Typed& typed, size_t i, size_t count) const {
    const Chunk w = LoadParameter(typed(weight), i, count, 1.0f, offset);
    if (!scale.present()) return w;
    const Chunk gain = LoadParameter(typed(scale), i, count, 0.0f, 1.0f);
    return MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(w.v[k], gain.v[k]); });
  }

  // -0, which changes nothing, if there is none.
  template <class Typed>
  HWY_INLINE Chunk Bias(const Typed& typed, size_t i, size_t count) const {
    if (!bias.present()) return LoadParameter(typed(shift), i, count, -0.0f, 0.0f);
    const Chunk b = typed(bias).Load(i, count);
    if (!scale.present() && !shift.present()) return b;
    const Chunk gain = LoadParameter(typed(scale), i, count, 0.0f, 1.0f);
    const Chunk added = LoadParameter(typed(shift), i, count, -0.0f, 0.0f);
    return MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Fma(b.v[k], gain.v[k], added.v[k]); });
  }

  InputElements weight, bias, scale, shift;
  float offset;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_NORM_AFFINE_INL_H_
