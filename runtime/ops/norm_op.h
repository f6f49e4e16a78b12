// LayerNorm and RMSNorm: validate, shard the rows, call the kernel. Each throws Failure, before it
// writes anything, if an argument is wrong.

#ifndef FUSENORM_OPS_NORM_OP_H_
#define FUSENORM_OPS_NORM_OP_H_

#include <cstddef>

#include "fusenorm/fusenorm.h"
#include "pool.h"

namespace fusenorm {

void RunNorm(const fusenorm_args& args, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_OPS_NORM_OP_H_
