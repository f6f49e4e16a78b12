// MXFP4: a byte e for a unit of 2^(e - 128), and 32 nibbles that each pick a level.

#ifndef FUSENORM_SIMD_FORMATS_MXFP4_INL_H_
#define FUSENORM_SIMD_FORMATS_MXFP4_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct MXFP4 {
  static constexpr Coding kCoding = {.block = 32, .most_code = 24, .offset = 12};
  static constexpr ByteTable kCodes = CodesOf(kMxfp4Levels, kCoding.offset);

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    const Ints e = FirstByte(block), one = hn::Set(di, 1);
    const auto nibbles = block.Load<4>(1);
    sink.Chunk(0, [&](size_t q)
                      FUSENORM_LAMBDA { return LookUpBytes(kCodes, NibbleQuad(nibbles.at, q)); });
    // The two least units are subnormal.
    sink.End(hn::BitCast(
        df, hn::Max(hn::ShiftLeft<23>(hn::Sub(e, one)), hn::ShiftLeft<21>(hn::Add(e, one)))));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_MXFP4_INL_H_
