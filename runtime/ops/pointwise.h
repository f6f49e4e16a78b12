// The executor's small ops over float32 rows, sharded. The caller has checked the arguments.

#ifndef FUSENORM_RUNTIME_OPS_POINTWISE_H_
#define FUSENORM_RUNTIME_OPS_POINTWISE_H_

#include <span>

#include "runtime/ops/tensor.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

void RunAdd(const Tensor& a, const Tensor& b, size_t tokens, const Tensor& y, Pool* pool);

// A norm to float32 that also writes Q8_0, while each row group is still in the first-level cache.
void RunNormAndQuantize(const fusenorm_args& args, const Tensor& quantized, Pool* pool);

// Copies each head of x to its own run of `to`, in which tokens follow each other.
void RunSplitHeads(const Tensor& x, size_t tokens, size_t head_dim, float* to, size_t head_floats,
                   Pool* pool);

// Positions to their cosines at each frequency, then their sines.
void RunRopeAngles(const Tensor& positions, std::span<const float> frequencies, size_t tokens,
                   const Tensor& angles, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_POINTWISE_H_
