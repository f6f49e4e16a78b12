// NEON's dotprod, as QuadDot's instruction.
//
// It is assembly, because Highway 1.0 lacks it, and later versions have it only in a target that
// asks more of the CPU, which would leave out Graviton 2.

#ifndef FUSENORM_SIMD_PRODUCT_TARGETS_SDOT_INL_H_
#define FUSENORM_SIMD_PRODUCT_TARGETS_SDOT_INL_H_

#include "simd/product/targets/quad_dot-inl.h"

FUSENORM_BEGIN_TARGET

// Every operation on vectors shares the dot product's units, even a copy or a broadcast. Loads
// have units of their own.
struct Sdot {
  static constexpr bool kSigned = true;

  template <int32_t kValue>
  static HWY_INLINE Ints Constant() {
    static constexpr int32x4_t kLoaded = {kValue, kValue, kValue, kValue};
    int32x4_t raw;
    asm volatile("ldr %q0, [%1]" : "=w"(raw) : "r"(&kLoaded));
    return Ints(raw);
  }

  template <class Cell>
  static HWY_INLINE Floats Scaled(Floats unit, const Cell& scale) {
    float32x4_t raw;
    asm volatile("ldr %s0, %2\n\tfmul %0.4s, %1.4s, %0.s[0]"
                 : "=&w"(raw)
                 : "w"(unit.raw), "m"(scale.at[0]));
    return Floats(raw);
  }

  template <class Cell>
  static HWY_INLINE Ints Add(Ints sum, Words codes, const Cell* x, size_t quad) {
    const Words four = hn::LoadU(du, x[quad / 4 * 4].at);
    return quad % 4 == 0   ? AddLane<0>(sum, codes, four)
           : quad % 4 == 1 ? AddLane<1>(sum, codes, four)
           : quad % 4 == 2 ? AddLane<2>(sum, codes, four)
                           : AddLane<3>(sum, codes, four);
  }

 private:
  template <int kLane>
  static HWY_INLINE Ints AddLane(Ints sum, Words codes, Words x) {
    int32x4_t raw = sum.raw;  // As in KeepInOrder.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[%3]"
        : "+w"(raw)
        : "w"(codes.raw), "w"(x.raw), "n"(kLane));
    return Ints(raw);
  }
};

template <Coding kCoding>
using Dot = QuadDot<kCoding, Sdot>;
template <Coding kCoding>
inline constexpr size_t kStreamedRows = 4;
inline constexpr bool kFoldsScales = true;

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_TARGETS_SDOT_INL_H_
