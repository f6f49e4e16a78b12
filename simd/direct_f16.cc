// The direct path for f16 rows.

#include "direct-inl.h"

FUSENORM_BEGIN_TARGET
template bool DirectRows<F16>(const NormCall& call, size_t begin, size_t end);
FUSENORM_END_TARGET
