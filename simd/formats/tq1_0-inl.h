// TQ1_0: 32 and then 16 bytes of five codes each, 4 bytes of four, and an f16 unit. A byte is a
// fraction of 256, whose digits in base 3 are its codes.

#ifndef FUSENORM_SIMD_FORMATS_TQ1_0_INL_H_
#define FUSENORM_SIMD_FORMATS_TQ1_0_INL_H_

#include "simd/formats/shared-inl.h"

FUSENORM_BEGIN_TARGET

struct TQ1_0 {
  static constexpr Coding kCoding = {.block = 256, .most_code = 2, .offset = 1};

  // Of each byte, and leaves the rest of its fraction. The even and the odd bytes have 16 bits
  // each.
  static HWY_INLINE Words TakeDigit(Words& even, Words& odd) {
    const Words low = hn::Add(Up(even, 1), even), high = hn::Add(Up(odd, 1), odd);
    even = OtherBytes(low, 0);
    odd = OtherBytes(high, 0);
    return hn::Or(OtherBytes(low, 1), Masked(high, 0xFF00FF00));
  }

  template <class Sink>
  static HWY_INLINE void Decode(const RowLanes& block, Sink& sink) {
    WordArray<8> even, odd;
    const auto start = [&](size_t i, Words bytes) FUSENORM_LAMBDA {
      even.at[i] = OtherBytes(bytes, 0);
      odd.at[i] = OtherBytes(bytes, 1);
    };
    const auto digit = [&](size_t i) FUSENORM_LAMBDA { return TakeDigit(even.at[i], odd.at[i]); };
    const auto first = block.Load<8>(0);
    FUSENORM_UNROLL
    for (size_t i = 0; i < 8; ++i) start(i, first[i]);
    FUSENORM_UNROLL_DECODER
    for (size_t chunk = 0; chunk < 5; ++chunk) {
      const auto codes = WordsFrom<8>(digit);
      sink.Chunk(chunk, [&](size_t q) FUSENORM_LAMBDA { return codes[q]; });
    }
    const auto second = block.Load<4>(32), tail = block.Load<4>(38);
    FUSENORM_UNROLL
    for (size_t i = 0; i < 4; ++i) start(i, second[i]);
    start(4, Between(tail[2], tail[3]));
    FUSENORM_UNROLL_DECODER
    for (size_t i = 0; i < 3; ++i) {
      const auto codes = WordsFrom<8>(
          [&](size_t q) FUSENORM_LAMBDA { return digit(i == 2 && q >= 4 ? 4 : q % 4); });
      sink.Chunk(5 + i, [&](size_t q) FUSENORM_LAMBDA { return codes[q]; });
    }
    sink.End(HalfAt(tail[3], 1));
  }
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_FORMATS_TQ1_0_INL_H_
