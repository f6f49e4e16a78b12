// The residual add and the rotary embedding over float32 rows, sharded. The caller has checked the
// arguments.

#ifndef FUSENORM_RUNTIME_OPS_POINTWISE_H_
#define FUSENORM_RUNTIME_OPS_POINTWISE_H_

#include <span>

#include "runtime/ops/tensor.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

void RunAdd(const Tensor& a, const Tensor& b, size_t tokens, const Tensor& y, Pool* pool);

// Positions to their cosines at each frequency, then their sines.
void RunRopeAngles(const Tensor& positions, std::span<const float> frequencies, size_t tokens,
                   const Tensor& angles, Pool* pool);

// Rotates each head of x, which is as wide as a row of angles.
void RunRope(const Tensor& x, const Tensor& angles, size_t tokens, const Tensor& y, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_POINTWISE_H_
