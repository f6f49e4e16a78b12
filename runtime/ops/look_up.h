// Embedding: rows of packed matrices by index, sharded. The caller has checked the arguments.

#ifndef FUSENORM_RUNTIME_OPS_LOOK_UP_H_
#define FUSENORM_RUNTIME_OPS_LOOK_UP_H_

#include <span>

#include "runtime/ops/tensor.h"
#include "runtime/parallel/pool.h"
#include "simd/product/product.h"

namespace fusenorm {

// Each token's y is `scale` times the sum of one row of each table, which that table's index names.
void RunLookUp(std::span<const simd::Matrix* const> tables, std::span<const Tensor> indices,
               float scale, size_t tokens, const Tensor& y, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_LOOK_UP_H_
