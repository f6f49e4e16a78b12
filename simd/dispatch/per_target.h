// Sets Highway up for the one target that this translation unit is compiled for.
//
// Kernel code goes between FUSENORM_BEGIN_TARGET and FUSENORM_END_TARGET, after every #include.
// Only that code is compiled with the target's instructions, so no shared inline function picks
// them up. The baseline is Highway's one-lane target: code that reinterprets lanes needs a scalar
// branch.

#ifndef FUSENORM_SIMD_DISPATCH_PER_TARGET_H_
#define FUSENORM_SIMD_DISPATCH_PER_TARGET_H_

// SVE vectors cannot be array elements, and every SVE CPU has NEON.
#define FUSENORM_SVE_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#define FUSENORM_SCALAR (HWY_TARGET == HWY_SCALAR)

// The pragmas come last in each: GCC 14 and later can drop what follows one within a macro.
#define FUSENORM_BEGIN_TARGET                           \
  namespace fusenorm::simd::FUSENORM_TARGET_NAMESPACE { \
  HWY_BEFORE_NAMESPACE();
#define FUSENORM_END_TARGET \
  }                         \
  HWY_AFTER_NAMESPACE();

#define FUSENORM_QUOTE(name) #name
#define FUSENORM_QUOTE_EXPANDED(name) FUSENORM_QUOTE(name)
#define FUSENORM_TARGET_NAME FUSENORM_QUOTE_EXPANDED(FUSENORM_TARGET_NAMESPACE)

// Before a loop over an array of vectors, which must be unrolled for them to stay in registers.
#if FUSENORM_SCALAR
#define FUSENORM_UNROLL
#else
#define FUSENORM_UNROLL _Pragma("GCC unroll 32")
#endif

#define FUSENORM_ROLLED _Pragma("GCC unroll 1")

// After a lambda's parameters: GCC does not give lambdas the target's instructions by itself.
#define FUSENORM_LAMBDA HWY_ATTR __attribute__((always_inline))

FUSENORM_BEGIN_TARGET

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag df;
inline constexpr hn::RebindToUnsigned<FloatTag> du;
inline constexpr hn::RebindToSigned<FloatTag> di;
inline constexpr size_t kLanes = hn::MaxLanes(df);

// a * b + c, rounded once. The baseline has no such instruction and goes through double, which is
// as accurate but may differ in the last bit.
HWY_INLINE Floats Fma(Floats a, Floats b, Floats c) {
#if FUSENORM_SCALAR
  return hn::Set(df, static_cast<float>(double{hn::GetLane(a)} * hn::GetLane(b) + hn::GetLane(c)));
#else
  return hn::MulAdd(a, b, c);
#endif
}

FUSENORM_END_TARGET

// With a sanitizer's checks in every copy, kernels that are unrolled and in line take many minutes
// to compile. Speed is not the aim there.
#if HWY_IS_ASAN || HWY_IS_TSAN
#undef HWY_INLINE
#undef FUSENORM_LAMBDA
#undef FUSENORM_UNROLL
#define HWY_INLINE inline
#define FUSENORM_LAMBDA HWY_ATTR
#define FUSENORM_UNROLL FUSENORM_ROLLED
#endif

#endif  // FUSENORM_SIMD_DISPATCH_PER_TARGET_H_
