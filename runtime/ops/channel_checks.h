// Checks a channel norm's arguments, and works out its sets for the kernel.

#ifndef FUSENORM_RUNTIME_OPS_CHANNEL_CHECKS_H_
#define FUSENORM_RUNTIME_OPS_CHANNEL_CHECKS_H_

#include "simd/channel/channels.h"

namespace fusenorm {

// Throws Failure if anything is wrong. Returns false for an empty call, whose pointers may be null.
bool ResolveChannelCall(simd::ChannelCall& call);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_CHANNEL_CHECKS_H_
