#include "simd/channel/channels.h"

#include "simd/channel/first-inl.h"
#include "simd/channel/last-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {

const ChannelKernels kChannelKernels = {.first = {MeasureChannelsFirst, ApplyChannelsFirst},
                                        .last = {MeasureChannelsLast, ApplyChannelsLast}};

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE
