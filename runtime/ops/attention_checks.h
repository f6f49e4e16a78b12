// Checks attention's arguments, and resolves their defaults. Each throws Failure.

#ifndef FUSENORM_RUNTIME_OPS_ATTENTION_CHECKS_H_
#define FUSENORM_RUNTIME_OPS_ATTENTION_CHECKS_H_

#include "simd/attention/attention.h"

namespace fusenorm {

// Of the sizes and options alone.
simd::AttentionCall ResolveAttentionShape(const fusenorm_attention_args& args);
simd::AttentionCall ResolveAttention(const fusenorm_attention_args& args);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_ATTENTION_CHECKS_H_
