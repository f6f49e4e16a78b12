// The kernel of each format of 4 to 6 bits.

#include "simd/matmul/low_bit-inl.h"

namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE {

const LowBitKernels kLowBitKernels = {
    .q4_0 = LowBitKernel<LowBitStep<QuantBlockQ4_0, OneScale>>::kKernel,
    .q5_0 = LowBitKernel<LowBitStep<QuantBlockQ5_0, OneScale>>::kKernel,
    .q4_k = LowBitKernel<LowBitStep<QuantBlockQ4_K, ScalesAndMinimums>>::kKernel,
    .q5_k = LowBitKernel<LowBitStep<QuantBlockQ5_K, ScalesAndMinimums>>::kKernel,
    .q6_k = LowBitKernel<LowBitStep<QuantBlockQ6_K, ByteScales>>::kKernel,
};

}  // namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE
