// Float weights times float32 rows. Each weight is widened, exactly.

#include "simd/product/float_kernel-inl.h"
#include "simd/product/parts-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

template <fusenorm_type kType>
struct WidenedTerms {
  static constexpr fusenorm_type kWeights = kType, kInput = FUSENORM_F32;
  static constexpr size_t kOperands = 4 / ElementBytes(kType), kTileChains = kChains;

  static HWY_INLINE Words Load(const std::byte* weights) {
    return InlineVisitFloat(kType, [&]<class T>(T) FUSENORM_LAMBDA {
      return hn::BitCast(du, Widen(reinterpret_cast<const T*>(weights)));
    });
  }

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
