// The backward pass: validate, shard, call the kernel. Each throws Failure, before it writes
// anything, if an argument is wrong. The public backward.h has the contracts.

#ifndef FUSENORM_RUNTIME_OPS_BACKWARD_H_
#define FUSENORM_RUNTIME_OPS_BACKWARD_H_

#include <cstddef>

#include "fusenorm/backward.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

size_t BackwardScratchBytes(const fusenorm_backward_args& args);

void RunBackward(const fusenorm_backward_args& args, Pool* pool);
void RunBackwardShard(const fusenorm_backward_args& args, size_t index, size_t count);
void FinishBackwardShard(const fusenorm_backward_args& args, size_t index, size_t count);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_BACKWARD_H_
