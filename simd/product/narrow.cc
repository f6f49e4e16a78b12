// bf16 weights times rows that are rounded to bf16, where the CPU has a dot product of those.

#include "simd/product/float_kernel-inl.h"

FUSENORM_BEGIN_TARGET

#ifdef FUSENORM_BF16_DOT
namespace {

struct PairedTerms {
  static constexpr fusenorm_type kWeights = FUSENORM_BF16, kInput = FUSENORM_BF16;
  static constexpr size_t kOperands = 1;
  static constexpr size_t kTileChains = 1;  // Rounding x costs far more than a long chain.

  template <class Gather>
  static HWY_INLINE Words Four(const Gather& gather, size_t /*index*/) {
    return gather(du, 0);
  }
  static HWY_INLINE Words Operand(Words pair, size_t /*index*/) { return pair; }

  // Highway 1.0 lacks it.
  static HWY_INLINE Floats Add(Floats sum, Words weights, Words x) {
    __m512 raw = sum.raw;  // As in KeepInOrder.
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(x.raw));
    return Floats{raw};
  }
};

}  // namespace

const NarrowKernels kNarrowKernels = {&FloatKernelOf<PairedTerms>::kKernel};
#else
const NarrowKernels kNarrowKernels = {nullptr};
#endif

FUSENORM_END_TARGET
