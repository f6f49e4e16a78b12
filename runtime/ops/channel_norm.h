// GroupNorm, InstanceNorm and BatchNorm: validate, shard, call the kernels.

#ifndef FUSENORM_RUNTIME_OPS_CHANNEL_NORM_H_
#define FUSENORM_RUNTIME_OPS_CHANNEL_NORM_H_

#include "fusenorm/fusenorm.h"
#include "runtime/parallel/pool.h"
#include "simd/channel/channels.h"

namespace fusenorm {

// Throws Failure, before it writes anything, if an argument is wrong.
void RunChannelNorm(const fusenorm_channel_args& args, Pool* pool);

// For a call that ResolveChannelCall has passed.
void RunResolvedChannelNorm(const simd::ChannelCall& call, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_CHANNEL_NORM_H_
