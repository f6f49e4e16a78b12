// Quantized keys and values, by the decoders that the product has for its weights.

#include <cstring>

#include "simd/attention/head_rows-inl.h"
#include "simd/formats/all-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

#if !FUSENORM_SCALAR
// Each 16 bytes go to a row, four rows after those before them.
template <class V>
HWY_INLINE void Scatter(V v, int8_t* to) {
  using D = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(v, D(), reinterpret_cast<uint32_t*>(to));
  } else {
    Scatter(hn::LowerHalf(hn::Half<D>(), v), to);
    Scatter(hn::UpperHalf(hn::Half<D>(), v), to + hn::MaxLanes(hn::Half<D>()) * kChunk);
  }
}
#endif

// Takes the quant blocks of a vector of rows.
template <class Format>
struct RowSink {
  template <class Codes>
  HWY_INLINE void Chunk(size_t /*chunk*/, const Codes& codes) const {
    auto quads = WordsFrom<kQuads>([&](size_t q) FUSENORM_LAMBDA { return codes(q); });
#if FUSENORM_SCALAR
    for (size_t i = 0; i < kChunk; ++i) {
      to.codes[first][i] = static_cast<int8_t>(hn::GetLane(Number(quads[i / 4], i % 4 * 8, 8)) -
                                               Format::kCoding.offset);
    }
#else
    TransposeFours(quads.at), TransposeFours(quads.at + 4);
    FUSENORM_UNROLL
    for (size_t q = 0; q < kQuads; ++q) {
      const auto lowered = hn::Sub(hn::BitCast(db, quads[q]), hn::Set(db, Format::kCoding.offset));
      Scatter(hn::BitCast(du, lowered), to.codes[first + q % 4] + q / 4 * 16);
    }
#endif
  }

  HWY_INLINE void End(Floats unit) const { Store(unit, hn::Set(df, -0.0f)); }
  // Every minimum of such a format is 1.
  template <class Minimums>
  HWY_INLINE void End(Floats unit, Floats minimum_unit, const Minimums& /*minimums*/) const {
    Store(unit, hn::Neg(minimum_unit));
  }
  HWY_INLINE void Store(Floats unit, Floats addend) const {
    hn::StoreU(unit, df, to.units + first);
    hn::StoreU(addend, df, to.addends + first);
  }

  DecodedBlocks& to;
  size_t first;  // Row.
};

template <class Format, size_t kBytes>
HWY_NOINLINE void DecodeStripOf(StripRows rows, Range blocks, DecodedBlocks* to) {
  if constexpr (Format::kCoding.block == kChunk) {
    const auto apart = [&](size_t key) {
      return reinterpret_cast<uintptr_t>(rows[key]) - reinterpret_cast<uintptr_t>(rows[key - 1]);
    };
    bool even = rows[1] >= rows[0];
    for (size_t key = 2; key < kStripKeys; ++key) even &= apart(key) == apart(1);
    for (size_t block = blocks.begin; block < blocks.end; ++block, ++to) {
      std::byte gathered[kStripKeys * kBytes];
      for (size_t key = 0; !even && key < kStripKeys; ++key) {
        std::memcpy(gathered + key * kBytes, rows[key] + block * kBytes, kBytes);
      }
      const std::byte* data = even ? rows[0] + block * kBytes : gathered;
      const size_t stride = even ? apart(1) : kBytes;
      for (size_t first = 0; first < kStripKeys; first += kLanes) {
        RowSink<Format> sink{*to, first};
        Format::Decode(RowLanes(data + first * stride, stride), sink);
      }
    }
  }
}

template <class Strip>
HWY_INLINE void WidenChunks(const Strip& strip, size_t keys, Range cols, Strided<float> to) {
  for (size_t key = 0; key < keys; ++key) {
    for (size_t col = cols.begin; col < cols.end; col += kChunk) {
      const auto chunk = strip.ChunkAt(df, key, col / kChunk);
      StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA { return chunk.Load(k * kLanes); }),
                 to[key] + col - cols.begin);
    }
  }
}

}  // namespace

void DecodeStrip(fusenorm_type format, StripRows rows, Range blocks, DecodedBlocks* to) {
#define FUSENORM_DECODE_IF(NAME, name, values, bytes) \
  if (format == FUSENORM_##NAME) return DecodeStripOf<NAME, bytes>(rows, blocks, to);
  FUSENORM_FOR_EACH_FORMAT(FUSENORM_DECODE_IF)
}

void WidenRows(const HeadRows& rows, Range keys, Range cols, Strided<float> to) {
  for (size_t first = keys.begin; first < keys.end; first += kStripKeys, to = to.From(kStripKeys)) {
    const size_t count = std::min(kStripKeys, keys.end - first);
    const std::byte* strip[kStripKeys];
    for (size_t key = 0; key < kStripKeys; ++key)
      strip[key] = rows.At(first + std::min(key, count - 1));
    if (IsFloat(rows.type)) {
      const size_t ragged = cols.size() % kChunk, whole = cols.end - ragged;
      InlineVisitFloat(rows.type, [&]<class T>(T) FUSENORM_LAMBDA {
        WidenChunks(FloatStrip<T>{strip}, count, {cols.begin, whole}, to);
      });
      for (size_t key = 0; ragged != 0 && key < count; ++key) {
        StoreChunk(InputElements(strip[key], rows.type).Load(whole, ragged),
                   to[key] + whole - cols.begin);
      }
    } else if (rows.type == FUSENORM_Q8_0) {
      WidenChunks(Q8Strip{strip}, count, cols, to);
    } else {
      for (size_t col = cols.begin; col < cols.end; col += kChunk) {
        DecodedBlocks blocks;
        DecodeStrip(rows.type, strip, {col / kChunk, col / kChunk + 1}, &blocks);
        WidenChunks(DecodedStrip{&blocks}, count, {0, kChunk}, to.From(0, col - cols.begin));
      }
    }
  }
}

FUSENORM_END_TARGET
