#include "channel_kernels.h"

#include "channels_first-inl.h"
#include "channels_last-inl.h"

FUSENORM_BEGIN_TARGET

const ChannelKernels kChannelKernels = {.first = {MeasureChannelsFirst, ApplyChannelsFirst},
                                        .last = {MeasureChannelsLast, ApplyChannelsLast}};

FUSENORM_END_TARGET
