// The rotary embedding: validate, shard, call the kernel. Each throws Failure, before it writes
// anything, if an argument is wrong. The public rope.h has the contracts.

#ifndef FUSENORM_RUNTIME_OPS_ROPE_H_
#define FUSENORM_RUNTIME_OPS_ROPE_H_

#include <cstddef>

#include "fusenorm/rope.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

void RunRope(const fusenorm_rope_args& args, Pool* pool);
void RunRopeShard(const fusenorm_rope_args& args, size_t index, size_t count);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_ROPE_H_
