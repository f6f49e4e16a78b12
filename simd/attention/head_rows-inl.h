// Reads the host's keys and values where they lie, whatever their type.

#ifndef FUSENORM_SIMD_ATTENTION_HEAD_ROWS_INL_H_
#define FUSENORM_SIMD_ATTENTION_HEAD_ROWS_INL_H_

#include <algorithm>

#include "simd/attention/attention.h"
#include "simd/quant/q8_0.h"
#include "simd/vec/chunk-inl.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET

// One head of each of `count` tokens, which `indices` may put in another order.
struct HeadRows {
  const std::byte* data;
  fusenorm_type type;
  size_t stride;
  size_t bytes;  // Of a head.
  size_t count;
  const int32_t* indices;

  HWY_INLINE HeadRows(const fusenorm_heads& heads, size_t head, size_t cols, size_t count,
                      const int32_t* indices = nullptr)
      : data(static_cast<const std::byte*>(heads.data) + head * heads.head_stride),
        type(heads.type),
        stride(heads.stride),
        bytes(IsFloat(type) ? cols * ElementBytes(type) : cols / kChunk * InfoOf(type).bytes),
        count(count),
        indices(indices) {}

  HWY_INLINE const std::byte* At(size_t token) const {
    return data +
           (indices == nullptr ? token : static_cast<size_t>(std::max(indices[token], 0))) * stride;
  }
  // For a float type.
  HWY_INLINE InputElements operator[](size_t token) const { return {At(token), type}; }

  // The hardware does not see the next short piece of a long row coming.
  HWY_INLINE void Fetch(size_t token) const {
    const size_t before = reinterpret_cast<uintptr_t>(At(token)) % kCacheLineBytes;
    Prefetch(At(token), -before, before + bytes);
  }
};

HWY_INLINE HeadRows KeysOf(const AttentionCall& call, size_t kv_head) {
  return {call.k, kv_head, call.head_dim, call.keys, call.key_indices};
}
HWY_INLINE HeadRows ValuesOf(const AttentionCall& call, size_t kv_head) {
  return {call.v, kv_head, call.value_dim, call.keys, call.key_indices};
}
HWY_INLINE InputElements QueryOf(const AttentionCall& call, size_t kv_head, size_t query) {
  const size_t group = call.group();
  return HeadRows(call.q, kv_head * group + query % group, call.head_dim,
                  call.queries)[query / group];
}

// A strip is the rows of this many keys.
inline constexpr size_t kStripKeys = 16;
using StripRows = const std::byte* const*;

// One quant block of each row of a strip. A value is unit * code + addend.
struct DecodedBlocks {
  alignas(64) int8_t codes[kStripKeys][kChunk];
  float units[kStripKeys];
  float addends[kStripKeys];
};

// Some of each row's quant blocks, through their format's decoder.
void DecodeStrip(fusenorm_type format, StripRows rows, Range blocks, DecodedBlocks* to);

// Some columns of some keys, from a multiple of kChunk on, as whole chunks that end in zeros.
void WidenRows(const HeadRows& rows, Range keys, Range cols, Strided<float> to);

// A strip's ChunkAt(d, key, chunk) reads that chunk of a row, by Load(i).

template <class T>
struct FloatStrip {
  static constexpr size_t kChunkBytes = kChunk * sizeof(T);

  template <class D>
  struct Reader {
    const T* values;
    HWY_INLINE hn::Vec<D> Load(size_t i) const { return Widen(D(), values + i); }
  };
  template <class D>
  HWY_INLINE Reader<D> ChunkAt(D /*d*/, size_t key, size_t chunk) const {
    return {reinterpret_cast<const T*>(rows[key]) + chunk * kChunk};
  }

  StripRows rows;
};

template <class D, bool kAddend>
struct CodeReader {
  HWY_INLINE hn::Vec<D> Codes(size_t i) const {
    const auto some = hn::LoadU(hn::Rebind<int8_t, D>(), codes + i);
    return hn::ConvertTo(D(), hn::PromoteTo(hn::RebindToSigned<D>(), some));
  }
  HWY_INLINE hn::Vec<D> Load(size_t i) const {
    return kAddend ? hn::MulAdd(Codes(i), unit, addend) : hn::Mul(Codes(i), unit);
  }

  hn::Vec<D> unit, addend;
  const int8_t* codes;
};

// Its codes are bytes already.
struct Q8Strip {
  static constexpr size_t kChunkBytes = sizeof(QuantBlockQ8_0);

  template <class D>
  HWY_INLINE CodeReader<D, false> ChunkAt(D d, size_t key, size_t chunk) const {
    const QuantBlockQ8_0& block = reinterpret_cast<const QuantBlockQ8_0*>(rows[key])[chunk];
#if FUSENORM_SCALAR
    const auto unit = hn::Set(d, ToFloat(F16{block.scale}));
#else
    const auto bits = hn::Set(hn::Rebind<uint16_t, D>(), block.scale);
    const auto unit = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
#endif
    return {unit, unit, block.codes};
  }

  StripRows rows;
};

struct DecodedStrip {
  static constexpr size_t kChunkBytes = kChunk;  // At most, as they are stored.

  template <class D>
  HWY_INLINE CodeReader<D, true> ChunkAt(D d, size_t key, size_t chunk) const {
    const DecodedBlocks& block = blocks[chunk];
    return {hn::Set(d, block.units[key]), hn::Set(d, block.addends[key]), block.codes[key]};
  }

  const DecodedBlocks* blocks;
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_HEAD_ROWS_INL_H_
