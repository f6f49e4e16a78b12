#include "channel_kernels.h"

#include "channels_first-inl.h"
#include "channels_last-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {

const ChannelKernels kChannelKernels = {.first = {MeasureChannelsFirst, ApplyChannelsFirst},
                                        .last = {MeasureChannelsLast, ApplyChannelsLast}};

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE
