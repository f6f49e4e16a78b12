// The direct path for f16 rows.

#include "direct-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {
template bool DirectRows<F16>(const NormCall& call, size_t begin, size_t end);
}
