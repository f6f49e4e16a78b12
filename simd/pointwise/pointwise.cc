// The residual add.

#include "simd/pointwise/pointwise.h"

#include "simd/vec/partial-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

void Add(const float* a, const float* b, size_t count, float* y) {
  for (size_t i = 0; i < count; i += kLanes) {
    StoreUpTo(hn::Add(LoadUpTo(a + i, count - i), LoadUpTo(b + i, count - i)), y + i, count - i);
  }
}

}  // namespace

const PointwiseKernels kPointwiseKernels = {Add};

FUSENORM_END_TARGET
