// Float weights times float32 rows. Each weight is widened, exactly.

#include "simd/product/float_kernel-inl.h"
#include "simd/product/parts-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

template <fusenorm_type kType>
struct WidenedTerms {
  static constexpr fusenorm_type kWeights = kType, kInput = FUSENORM_F32;
  static constexpr size_t kOperands = 4 / ElementBytes(kType), kTileChains = 4;

#if !FUSENORM_SCALAR
  template <class Gather>
  static HWY_INLINE Words Four(const Gather& gather, size_t upper) {
    if constexpr (kType == FUSENORM_F32) {
      return gather(du, 0);
    } else if constexpr (kType == FUSENORM_BF16) {
      const hn::Repartition<uint16_t, FloatTag> d;
      const auto halves = hn::BitCast(d, gather(du, 0));
      return hn::BitCast(du, upper != 0 ? hn::InterleaveUpper(d, hn::Zero(d), halves)
                                        : hn::InterleaveLower(d, hn::Zero(d), halves));
    } else {
      const hn::Half<decltype(du)> half;
#if HWY_ARCH_X86
      const hn::Repartition<uint64_t, decltype(half)> d;
      const auto low = hn::BitCast(d, gather(half, 0)),
                 high = hn::BitCast(d, gather(half, kFours / 2));
      const auto fours = upper != 0 ? hn::ConcatOdd(d, high, low) : hn::ConcatEven(d, high, low);
#else
      const auto fours =
          upper != 0 ? hn::UpperHalf(half, gather(du, 0)) : hn::LowerHalf(half, gather(du, 0));
#endif
      return hn::BitCast(du, hn::PromoteTo(df, hn::BitCast(df16, fours)));
    }
  }
#endif

  static HWY_INLINE Words Operand(Words word, size_t upper) {
    if constexpr (kType == FUSENORM_F16) return hn::BitCast(du, HalfAt(word, upper));
    if constexpr (kType == FUSENORM_BF16)
      return upper != 0 ? Masked(word, 0xFFFF0000) : Up(word, 16);
    return word;
  }

  static HWY_INLINE Floats Add(Floats sum, Words weight, Words x) {
    return Fma(hn::BitCast(df, weight), hn::BitCast(df, x), sum);
  }
};

}  // namespace

const ProductKernel& FloatKernel(fusenorm_type type) {
  return type == FUSENORM_F16    ? FloatKernelOf<WidenedTerms<FUSENORM_F16>>::kKernel
         : type == FUSENORM_BF16 ? FloatKernelOf<WidenedTerms<FUSENORM_BF16>>::kKernel
                                 : FloatKernelOf<WidenedTerms<FUSENORM_F32>>::kKernel;
}

FUSENORM_END_TARGET
