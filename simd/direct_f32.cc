// The direct path for f32 rows.

#include "direct-inl.h"

FUSENORM_BEGIN_TARGET
template bool DirectRows<float>(const NormCall& call, size_t begin, size_t end);
FUSENORM_END_TARGET
