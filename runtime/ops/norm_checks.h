// Checks a norm call's arguments, and resolves their defaults for the kernel.

#ifndef FUSENORM_RUNTIME_OPS_NORM_CHECKS_H_
#define FUSENORM_RUNTIME_OPS_NORM_CHECKS_H_

#include "simd/norm/rows.h"

namespace fusenorm {

// Throws Failure if anything is wrong. Returns false for an empty call, whose pointers may be null.
bool ResolveNormCall(simd::NormCall& call);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_NORM_CHECKS_H_
