// LayerNorm and RMSNorm: validate, shard the rows, call the kernel. Each throws Failure, before it
// writes anything, if an argument is wrong. fusenorm.h has the contracts.

#ifndef FUSENORM_RUNTIME_OPS_NORM_H_
#define FUSENORM_RUNTIME_OPS_NORM_H_

#include <cstddef>

#include "fusenorm/fusenorm.h"
#include "runtime/parallel/pool.h"
#include "simd/norm/rows.h"

namespace fusenorm {

// For a call that ResolveNormCall has passed.
void RunResolvedNorm(simd::NormCall& call, Pool* pool);
void RunResolvedNormShard(simd::NormCall& call, size_t index, size_t count);

void RunNorm(const fusenorm_args& args, Pool* pool);
void RunNormShard(const fusenorm_args& args, size_t index, size_t count);
void ComputeNormMoments(const fusenorm_args& args, fusenorm_moments* moments, Pool* pool);
void MergeNormMoments(fusenorm_moments* into, const fusenorm_moments* from, size_t count);
void RunWeightNorm(size_t rows, size_t cols, fusenorm_input v, fusenorm_input g, fusenorm_output w,
                   Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_NORM_H_
