// The residual add and the rotary embedding.

#include "simd/pointwise/pointwise.h"

#include "simd/vec/partial-inl.h"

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

}  // namespace

const PointwiseKernels kPointwiseKernels = {Add, Rotate};

FUSENORM_END_TARGET
