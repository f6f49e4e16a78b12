// The residual add, the rotary embedding and table look-up.

#include "simd/pointwise/pointwise.h"

#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

void Add(const float* a, const float* b, size_t count, float* y) {
  for (size_t i = 0; i < count; i += kLanes) {
    StoreUpTo(hn::Add(LoadUpTo(a + i, count - i), LoadUpTo(b + i, count - i)), y + i, count - i);
  }
}

void Rotate(const float* x, const float* angles, size_t heads, size_t half, float* y) {
  for (size_t head = 0; head < heads; ++head, x += 2 * half, y += 2 * half) {
    for (size_t j = 0; j < half; j += kLanes) {
      const size_t left = half - j;
      const Floats cosine = LoadUpTo(angles + j, left);
      const Floats sine = LoadUpTo(angles + half + j, left);
      const Floats low = LoadUpTo(x + j, left);
      const Floats high = LoadUpTo(x + half + j, left);
      StoreUpTo(Fma(low, cosine, hn::Neg(hn::Mul(high, sine))), y + j, left);
      StoreUpTo(Fma(high, cosine, hn::Mul(low, sine)), y + half + j, left);
    }
  }
}

template <class T>
void GatherAs(const T* from, size_t step, size_t count, float scale, bool accumulate, float* y) {
  size_t i = 0;
  for (; step == 1 && i + kLanes <= count; i += kLanes) {
    const Floats value = hn::Mul(Widen(from + i), hn::Set(df, scale));
    hn::StoreU(accumulate ? hn::Add(value, hn::LoadU(df, y + i)) : value, df, y + i);
  }
  for (; i < count; ++i) {
    const float value = ToFloat(from[i * step]) * scale;
    y[i] = accumulate ? value + y[i] : value;
  }
}

void Gather(const void* from, fusenorm_type type, size_t step, size_t count, float scale,
            bool accumulate, float* y) {
  if (type == FUSENORM_F32) {
    GatherAs(static_cast<const float*>(from), step, count, scale, accumulate, y);
  } else if (type == FUSENORM_BF16) {
    GatherAs(static_cast<const Bf16*>(from), step, count, scale, accumulate, y);
  } else {
    GatherAs(static_cast<const F16*>(from), step, count, scale, accumulate, y);
  }
}

}  // namespace

const PointwiseKernels kPointwiseKernels = {Add, Rotate, Gather};

FUSENORM_END_TARGET
