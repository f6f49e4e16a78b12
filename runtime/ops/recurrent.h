// The recurrent layers: validate, shard, call the kernel. Each throws Failure, before it writes
// anything, if an argument is wrong. The public recurrent.h has the contracts.

#ifndef FUSENORM_RUNTIME_OPS_RECURRENT_H_
#define FUSENORM_RUNTIME_OPS_RECURRENT_H_

#include <cstddef>

#include "fusenorm/recurrent.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

// For fusenorm_convolution_args and fusenorm_delta_net_args.
template <class Args>
void RunRecurrent(Args args, Pool* pool);
template <class Args>
void RunRecurrentShard(Args args, size_t index, size_t count);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_RECURRENT_H_
