// Two float32 vectors, which are one vector of 16-bit elements: how each type loads and stores
// them.

#ifndef FUSENORM_SIMD_VEC_PAIR_INL_H_
#define FUSENORM_SIMD_VEC_PAIR_INL_H_

#include "simd/base/chunk.h"
#include "simd/vec/convert-inl.h"
#include "simd/vec/memory-inl.h"

FUSENORM_BEGIN_TARGET

struct Pair {
  Floats a;
  Floats b;
};
inline constexpr size_t kPairLanes = 2 * kLanes;
inline constexpr size_t kPairs = kChunk / kPairLanes;  // In a chunk.

// Codec<T> has Load; Round, to what T can hold; and Store, which returns the rounded values.
template <class T>
struct Codec;

#if FUSENORM_SCALAR

template <class T>
struct Codec {
  static constexpr bool kEvenOdd = false;
  static HWY_INLINE Pair Load(const T* from) { return {Widen(from), Widen(from + 1)}; }
};

#else

template <>
struct Codec<float> {
  static constexpr bool kEvenOdd = false;
  static HWY_INLINE Pair Load(const float* from) { return {Widen(from), Widen(from + kLanes)}; }
  static HWY_INLINE Pair Round(Pair v) { return v; }
  template <bool kStream>
  static HWY_INLINE Pair Store(Pair v, float* to) {
    Put<kStream>(v.a, to);
    Put<kStream>(v.b, to + kLanes);
    return v;
  }
};

template <>
struct Codec<F16> {
  static constexpr bool kEvenOdd = false;
  static HWY_INLINE Pair Load(const F16* from) { return {Widen(from), Widen(from + kLanes)}; }
  static HWY_INLINE Pair Round(Pair v) { return {RoundTo<F16>(v.a), RoundTo<F16>(v.b)}; }
  template <bool kStream>
  static HWY_INLINE Pair Store(Pair v, F16* to) {
    Put<kStream>(hn::BitCast(dh, hn::DemoteTo(df16, v.a)), to);
    Put<kStream>(hn::BitCast(dh, hn::DemoteTo(df16, v.b)), to + kLanes);
    return Round(v);
  }
};

// `a` holds the even elements and `b` the odd ones, which takes no shuffle.
//
// Rounding does not look for NaN. It is safe for one whose low 16 bits are zero: any that comes
// from a bf16 operand, and any that arithmetic makes.
template <>
struct Codec<Bf16> {
  static constexpr bool kEvenOdd = true;
  static HWY_INLINE Pair Load(const Bf16* from) { return Unpack(hn::LoadU(Tag(), &from->bits)); }
  static HWY_INLINE Pair Round(Pair v) { return Unpack(Pack(v)); }
  template <bool kStream>
  static HWY_INLINE Pair Store(Pair v, Bf16* to) {
    const Packed packed = Pack(v);
    Put<kStream>(packed, to);
    return Unpack(packed);
  }

 private:
  using Tag = hn::ScalableTag<uint16_t>;
  using Packed = hn::Vec<Tag>;

  static HWY_INLINE Pair Unpack(Packed packed) {
    const auto both = hn::BitCast(du, packed);
    return {hn::BitCast(df, hn::ShiftLeft<16>(both)),
            hn::BitCast(df, hn::And(both, hn::Set(du, 0xFFFF0000)))};
  }

  // The kept half goes up if the dropped half's top bit is set. Taking 1 from the dropped half of
  // an even value first makes its tie go down.
  static HWY_INLINE Packed Pack(Pair v) {
    const Tag d;
    const auto even = hn::BitCast(du, v.a);
    const auto odd = hn::BitCast(du, v.b);
#if HWY_TARGET == HWY_AVX3
    // Masks take three operations out of eight. A dropped half with the kept half's lowest bit in
    // its own is above a tie exactly when the value goes up.
    const __m512i swap = _mm512_set4_epi32(0x0D0C0F0E, 0x09080B0A, 0x05040706, 0x01000302);
    constexpr __mmask64 kLowHalves = 0x3333333333333333;
    const Packed kept{_mm512_mask_shuffle_epi8(odd.raw, kLowHalves, even.raw, swap)};
    const Packed dropped{_mm512_mask_shuffle_epi8(even.raw, ~kLowHalves, odd.raw, swap)};
    const Packed one = hn::Set(d, 1);
    const __mmask32 up =
        _mm512_cmpgt_epu16_mask(hn::OrAnd(dropped, kept, one).raw, hn::Set(d, 0x8000).raw);
    return Packed{_mm512_mask_add_epi16(kept.raw, up, kept.raw, one.raw)};
#else
    const Packed kept = hn::OddEven(hn::BitCast(d, odd), hn::BitCast(d, hn::ShiftRight<16>(even)));
    const Packed dropped =
        hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(odd)), hn::BitCast(d, even));
    const Packed biased = hn::SaturatedSub(dropped, hn::AndNot(kept, hn::Set(d, 1)));
    return hn::Add(kept, hn::ShiftRight<15>(biased));
#endif
  }
};

#endif  // FUSENORM_SCALAR

HWY_INLINE Pair Plus(Pair x, Pair y) { return {hn::Add(x.a, y.a), hn::Add(x.b, y.b)}; }

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_VEC_PAIR_INL_H_
