// The matrix product: validate, shard, call the kernel. Each throws Failure, before it writes
// anything, if an argument is wrong. The public product.h has the contracts.

#ifndef FUSENORM_RUNTIME_OPS_PRODUCT_H_
#define FUSENORM_RUNTIME_OPS_PRODUCT_H_

#include <cstddef>

#include "fusenorm/product.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

size_t ProductWorkspaceBytes(const fusenorm_product_args& args, size_t threads);
void RunProduct(const fusenorm_product_args& args, Pool* pool);
void RunProductShard(const fusenorm_product_args& args, size_t index, size_t count);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_PRODUCT_H_
