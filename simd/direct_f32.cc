// The direct path for f32 rows.

#include "direct-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {
template bool DirectRows<float>(const NormCall& call, size_t begin, size_t end);
}
