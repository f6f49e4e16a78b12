// Many rows of x times large codes, on AVX2, whose multiplication of bytes cannot take those whole.
//
// A panel has each code times its scale in 16 bits. Two of them, a and b, meet their p and q of x
// in one multiplication, by Winograd's a p + b q = (a + q) (b + p) - a b - p q, whose last terms
// are summed beforehand. Additions then outnumber multiplications, and more of a core's units take
// them. The sums wrap, and end as exact as any others.

#ifndef FUSENORM_SIMD_PRODUCT_SHORT_PANEL_INL_H_
#define FUSENORM_SIMD_PRODUCT_SHORT_PANEL_INL_H_

#include "simd/product/code_panel-inl.h"

FUSENORM_BEGIN_TARGET

template <Coding kCoding>
constexpr bool IsForShortTiles() {
  return Dot<kCoding>::kParts > 1;
}

inline constexpr size_t kShortTileRows = 4;

// A slab of one row of x. Each word has the even or the odd codes of a quad.
struct ShortRow {
  uint32_t words[kSlabChunks][2][kQuads];
  int32_t starts[kSlabChunks];  // By span, as are the scales.
  float scales[kSlabChunks];
};

// A slab of kLanes rows of weights.
struct ShortVector {
  Words words[kSlabChunks][kQuads][2];
  Ints products[kSlabChunks];  // Of the even and the odd ones.
  Ints all_products;
  Floats units[kSlabChunks];
};

template <size_t kSpan>
void PrepareShorts(const void* values, size_t count, std::byte* to) {
  ShortRow& row = *reinterpret_cast<ShortRow*>(to);
  for (size_t span = 0; span < count / kSpan; ++span) {
    const auto& from = static_cast<const BlockOfSpan<kSpan>*>(values)[span];
    Ints products = hn::Zero(di);
    FUSENORM_UNROLL
    for (size_t i = 0; i < kSpan / kChunk; ++i) {
      const __m256i codes =
          LoadWords(reinterpret_cast<const std::byte*>(from.codes + i * kChunk)).raw;
      const Words even{_mm256_srai_epi16(_mm256_slli_epi16(codes, 8), 8)},
          odd{_mm256_srai_epi16(codes, 8)};
      hn::StoreU(even, du, row.words[span + i][0]);
      hn::StoreU(odd, du, row.words[span + i][1]);
      products = AddPairs(products, even, odd);
    }
    row.starts[span] = -hn::GetLane(hn::SumOfLanes(di, products));
    row.scales[span] = ScaleOf(from);
  }
}

template <class Format>
class ShortSink {
  static constexpr Coding kCoding = Format::kCoding;

 public:
  using Vector = ShortVector;

  HWY_INLINE ShortSink(Vector& vector, size_t block, Fetch& fetch)
      : vector_(vector), block_(block), fetch_(fetch) {}

  template <class Codes, class Scales>
  HWY_INLINE void Chunk(size_t chunk, const Codes& codes, const Scales& scale) {
    Ints products = hn::Zero(di);
    FUSENORM_UNROLL
    for (size_t q = 0; q < kQuads; ++q) {
      FetchChunk<kChunkBytes<Format>, kQuads>(fetch_, q);
      const Words quad = codes(q), factor = hn::BitCast(du, scale(4 * q / kCoding.group()));
      const __m256i even = PickBytes(factor, 0x80008000).raw;
      const __m256i offset = _mm256_maddubs_epi16(hn::Set(db, kCoding.offset).raw, even);
      const auto pair = WordsFrom<2>([&](size_t odd) FUSENORM_LAMBDA {
        const __m256i scaled =
            _mm256_maddubs_epi16(quad.raw, odd != 0 ? _mm256_slli_epi16(even, 8) : even);
        return vector_.words[block_ + chunk][q][odd] = Words{_mm256_sub_epi16(scaled, offset)};
      });
      products = AddPairs(products, pair[0], pair[1]);
      KeepInOrder(products);
    }
    vector_.products[block_ + chunk] = products;
    all_products_ = hn::Add(all_products_, products);
  }

  template <class Codes>
  HWY_INLINE void Chunk(size_t chunk, const Codes& codes) {
    Chunk(chunk, codes, [](size_t) FUSENORM_LAMBDA { return hn::Set(di, 1); });
  }

  HWY_INLINE void End(Floats unit) {
    vector_.units[block_] = unit;
    if (kCoding.block == kSlab) vector_.all_products = all_products_;
  }

 private:
  Vector& vector_;
  size_t block_;
  Fetch& fetch_;
  Ints all_products_ = hn::Zero(di);
};

inline constexpr size_t kShortFetchBytes = 6 * kCacheLineBytes;

template <size_t kBlock, size_t kSpan, size_t kRows>
HWY_INLINE void MultiplyShortTile(const ShortVector* panel, size_t depth, const ShortRow* x,
                                  float* stored, Fetch& fetch) {
  for (size_t span = 0; span < (kSpan == kSlab ? 1 : depth / kSpan); ++span) {
    Ints totals[kRows][kTileVectors];
    ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      totals[r][v] = hn::Sub(hn::Set(di, x[r].starts[span]),
                             kSpan == kSlab ? panel[v].all_products : panel[v].products[span]);
    });
    FUSENORM_ROLLED
    for (size_t chunk = span; chunk < span + kSpan / kChunk; ++chunk) {
      if (fetch.pace != 0) FetchChunk<kShortFetchBytes>(fetch);
      FUSENORM_UNROLL
      for (size_t q = 0; q < kQuads; ++q) {
        ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          const auto crossed = WordsFrom<2>([&](size_t odd) FUSENORM_LAMBDA {
            return Words{_mm256_add_epi16(panel[v].words[chunk][q][odd].raw,
                                          hn::Set(du, x[r].words[chunk][1 - odd][q]).raw)};
          });
          totals[r][v] = AddPairs(totals[r][v], crossed[0], crossed[1]);
          KeepInOrder(totals[r][v]);
        });
      }
    }
    stored = Opaque(stored);  // Or the compiler would keep each sum's address, and every sum.
    ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
      const Floats unit =
          hn::Mul(panel[v].units[span * kSpan / kBlock], hn::Set(df, x[r].scales[span]));
      SumAt(stored, r, v) = Fma(hn::ConvertTo(df, totals[r][v]), unit, SumAt(stored, r, v));
    });
  }
}

template <size_t kBlock, size_t kSpan>
void MultiplyShorts(const std::byte* panel, size_t depth, const InputRows& x, Fetch& given) {
  const auto* rows = reinterpret_cast<const ShortRow*>(x.data);
  float* sums = x.sums;
  Fetch fetch = given;
  ForEachTile<kShortTileRows>(x.rows, [&]<size_t kRows>(size_t first) FUSENORM_LAMBDA {
    MultiplyShortTile<kBlock, kSpan, kRows>(reinterpret_cast<const ShortVector*>(panel), depth,
                                            rows + first, sums + first * kChunk, fetch);
  });
  given = fetch;
}

template <class Format, size_t kSpan>
inline constexpr Tiles kShortTiles = {.vector_bytes = sizeof(ShortVector),
                                      .rows = kShortTileRows,
                                      .fetch_bytes = kShortFetchBytes,
                                      .preparer = {PrepareShorts<kSpan>, kSlab, sizeof(ShortRow)},
                                      .decode = DecodeCodes<Format, ShortSink<Format>>,
                                      .multiply = MultiplyShorts<Format::kCoding.block, kSpan>};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_SHORT_PANEL_INL_H_
