// Many rows of x times quant blocks, which are decoded into a panel once for them all.

#ifndef FUSENORM_SIMD_PRODUCT_CODE_PANEL_INL_H_
#define FUSENORM_SIMD_PRODUCT_CODE_PANEL_INL_H_

#include <algorithm>
#include <bit>

#include "simd/product/code_sums-inl.h"

FUSENORM_BEGIN_TARGET

// Where every code times its scale fits a byte, the coding of that, which has no scales to apply.
constexpr Coding Folded(const Coding& coding) {
  const int low = -coding.offset, high = coding.most_code - coding.offset;
  const auto [least, most] = std::minmax({low * coding.least_scale, low * coding.most_scale,
                                          high * coding.least_scale, high * coding.most_scale});
  if (!kFoldsScales || coding.scale_group == 0 || most - least > 255) return coding;
  return {.block = coding.block,
          .most_code = most - least,
          .offset = -least,
          .minimum_group = coding.minimum_group};
}

// How a panel holds codes of that coding. The sums are the same. A target that takes signed bytes
// has no offset to cancel if that is 128.
constexpr Coding PanelCodingOf(const Coding& given) {
  Coding coding = Folded(given);
  if (Dot<Coding{kChunk, 1}>::kSigned && coding.offset != 0 &&
      coding.most_code - coding.offset < 128) {
    coding.most_code = 255, coding.offset = 128;
  }
  return coding;
}

// A slab of kLanes rows of weights.
template <Coding kCoding>
struct PanelVector {
  static constexpr size_t kBlocks = kSlab / kCoding.block;

  Words operands[kSlabChunks][kQuads];
  Ints factors[kSlabChunks][kChunk / kCoding.group()];
  Words minimums[kSlabChunks];  // In pairs.
  Floats units[kBlocks];
  Floats minimum_units[kBlocks];

  // Value i of the first quant block.
  HWY_INLINE Floats Value(size_t i) const {
    const size_t chunk = i / kChunk, at = i % kChunk;
    const Words codes = Dot<kCoding>::Operand(operands[chunk][at / 4]);
    Ints value = hn::Sub(Number(codes, at % 4 * 8, 8), hn::Set(di, kCoding.offset));
    if constexpr (kCoding.scale_group != 0) {
      value = hn::Mul(value, SignedByte(hn::BitCast(du, factors[chunk][at / kCoding.group()]), 0));
    }
    const Floats scaled = hn::Mul(units[0], hn::ConvertTo(df, value));
    if constexpr (kCoding.minimum_group != 0) {
      const size_t group = i / kCoding.minimum_group;
      const Floats minimum = hn::ConvertTo(df, Number(minimums[group / 2], group % 2 * 16, 16));
      return hn::Sub(scaled, hn::Mul(minimum_units[0], minimum));
    }
    return scaled;
  }
};

template <class Format, bool kPaired = false>
class PanelSink {
  static constexpr Coding kGiven = Format::kCoding;
  static constexpr Coding kCoding = PanelCodingOf(kGiven);
  static constexpr size_t kHalves = kChunk / kCoding.group();

 public:
  using Vector = PanelVector<kCoding>;

  HWY_INLINE PanelSink(Vector& vector, size_t block, Fetch& fetch)
      : vector_(vector), block_(block), fetch_(fetch) {}

  template <class Codes>
  HWY_INLINE void Chunk(size_t chunk, const Codes& codes) {
    Words* operands = vector_.operands[block_ + chunk];
    [[maybe_unused]] Words even = hn::Zero(du);
    FUSENORM_UNROLL
    for (size_t q = 0; q < kQuads; ++q) {
      FetchChunk<kChunkBytes<Format>, kQuads>(fetch_, q);
      const Words operand = Dot<kCoding>::Operand(
          hn::Add(codes(q), hn::Set(du, (kCoding.offset - kGiven.offset) * kEachByte)));
      if constexpr (!kPaired) {
        operands[q] = operand;
      } else if (q % 2 == 0) {
        even = operand;
      } else {
        const hn::DFromV<decltype(codes(q))> d;  // Found late, since the baseline lacks these.
        operands[q - 1] = InterleaveLower(d, even, operand);
        operands[q] = InterleaveUpper(d, even, operand);
      }
    }
  }

  template <class Codes, class Scales>
  HWY_INLINE void Chunk(size_t chunk, const Codes& codes, const Scales& scale) {
    if constexpr (kCoding.scale_group == 0) {
      // Carries between the bytes cancel, since each ends within its range.
      Chunk(chunk, [&](size_t q) FUSENORM_LAMBDA {
        const Words factor = hn::BitCast(du, scale(4 * q / kGiven.scale_group));
        const Words lowered = hn::Sub(codes(q), hn::Set(du, kGiven.offset * kEachByte));
        return hn::Add(hn::Mul(lowered, factor), hn::Set(du, kGiven.offset * kEachByte));
      });
    } else {
      Chunk(chunk, codes);
      FUSENORM_UNROLL
      for (size_t half = 0; half < kHalves; ++half) {
        vector_.factors[chunk][half] = Dot<kCoding>::Factor(scale(half));
      }
    }
  }

  HWY_INLINE void End(Floats unit) { vector_.units[block_] = unit; }

  template <class Minimums>
  HWY_INLINE void End(Floats unit, Floats minimum_unit, const Minimums& minimums) {
    End(unit);
    vector_.minimum_units[block_] = minimum_unit;
    constexpr size_t kPairs = DivCeil(kCoding.block, 2 * kCoding.minimum_group);
    FUSENORM_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      vector_.minimums[block_ / 2 + pair] = minimums(pair);
    }
  }

 private:
  Vector& vector_;
  size_t block_;  // Within the slab, so 0 unless it is one chunk.
  Fetch& fetch_;
};

template <class Format, class Sink = PanelSink<Format>>
void DecodeCodes(const WeightRows& weights, std::byte* vector, Fetch& given) {
  constexpr size_t kBlock = Format::kCoding.block;
  Fetch fetch = given;
  RowLanes block(weights.data, weights.stride);
  for (size_t i = 0, count = kBlock == kSlab ? 1 : weights.depth / kBlock; i < count; ++i) {
    Sink sink(*reinterpret_cast<typename Sink::Vector*>(vector), i, fetch);
    Format::Decode(block, sink);
    block.Advance(InfoOf(Format::kType).bytes);
  }
  given = fetch;
}

// A slab of one row of any format that has this coding, wherever it starts.
template <Coding kCoding>
inline constexpr size_t kTileFetchBytes =
    (std::bit_width<unsigned>(kCoding.most_code) / 2 + 2) * kCacheLineBytes;

template <Coding kCoding, size_t kSpan, size_t kRows>
HWY_INLINE void MultiplyCodeTile(const PanelVector<kCoding>* panel, size_t depth,
                                 const CodeRow<kCoding, kSpan, 1>* x, float* stored, Fetch& fetch) {
  constexpr bool kHeld = CodeTileOf(kCoding, kSpan).holds_sums;
  constexpr size_t kWide = CodeTileOf(kCoding, kSpan).vectors;
  Floats held[kRows][kTileVectors];
  if constexpr (kHeld) {
    ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v)
                                        FUSENORM_LAMBDA { held[r][v] = SumAt(stored, r, v); });
  }
  for (size_t span = 0; span < (kSpan == kSlab ? 1 : depth / kSpan); ++span) {
    FUSENORM_UNROLL
    for (size_t first = 0; first < kTileVectors; first += kWide) {
      const PanelVector<kCoding>* own = panel + first;
      if (!kHeld && kSpan != kSlab)
        stored = Opaque(stored);  // Or the compiler would keep each sum's address.
      const auto add = [&](size_t r, size_t v, Floats a, Floats b) FUSENORM_LAMBDA {
        Floats& sum = kHeld ? held[r][first + v] : SumAt(stored, r, first + v);
        sum = Fma(a, b, sum);
      };
      SpanSums<kCoding, kSpan, 1, kRows, kWide, TileDot<kCoding>> sums(x, span);
      FUSENORM_ROLLED
      for (size_t i = 0; i < kSpan / kChunk; ++i) {
        if (first == 0 && fetch.pace != 0) FetchChunk<kTileFetchBytes<kCoding>>(fetch);
        sums.AddChunk(
            i, [&](size_t v, size_t q) FUSENORM_LAMBDA { return own[v].operands[span + i][q]; },
            [&](size_t v, size_t half) FUSENORM_LAMBDA { return own[v].factors[span + i][half]; });
      }
      const size_t block = span * kSpan / kCoding.block;
      sums.TakeCodes([&](size_t v) FUSENORM_LAMBDA { return own[v].units[block]; }, add);
      if constexpr (kCoding.minimum_group != 0) {
        if (!kHeld) stored = Opaque(stored);  // Or it would keep the sums too.
        const size_t pairs = span * kSpan / (2 * kCoding.minimum_group);
        sums.TakeMinimums([&](size_t v) FUSENORM_LAMBDA { return own[v].minimum_units[block]; },
                          [&](size_t v, size_t pair)
                              FUSENORM_LAMBDA { return own[v].minimums[pairs + pair]; },
                          add);
      }
    }
  }
  if constexpr (kHeld) {
    ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v)
                                        FUSENORM_LAMBDA { SumAt(stored, r, v) = held[r][v]; });
  }
}

// Rows of Q8_0 with quant blocks of 256 are not worth a tile of every size.
template <Coding kCoding, size_t kSpan>
inline constexpr size_t kTileRowsOf = std::min(CodeTileOf(kCoding, kSpan).rows,
                                               kSpan == kCoding.block ? SIZE_MAX : 3);

template <Coding kCoding, size_t kSpan>
void MultiplyCodes(const std::byte* panel, size_t depth, const InputRows& x, Fetch& given) {
  const auto* rows = reinterpret_cast<const CodeRow<kCoding, kSpan, 1>*>(x.data);
  float* sums = x.sums;
  Fetch fetch = given;
  ForEachTile<kTileRowsOf<kCoding, kSpan>>(x.rows, [&]<size_t kRows>(size_t first) FUSENORM_LAMBDA {
    // Or the compiler would copy the panel to the stack, as what no tile changes.
    const auto* vectors = Opaque(reinterpret_cast<const PanelVector<kCoding>*>(panel));
    MultiplyCodeTile<kCoding, kSpan, kRows>(vectors, depth, rows + first, sums + first * kChunk,
                                            fetch);
  });
  given = fetch;
}

template <class Format, size_t kSpan, Coding kCoding = PanelCodingOf(Format::kCoding)>
inline constexpr Tiles kCodeTiles = {
    .vector_bytes = sizeof(PanelVector<kCoding>),
    .rows = kTileRowsOf<kCoding, kSpan>,
    .fetch_bytes = kTileFetchBytes<kCoding>,
    .preparer = kCodePreparer<kCoding, kSpan, 1>,
    .decode = DecodeCodes<Format, PanelSink<Format, TileDot<kCoding>::kPaired>>,
    .multiply = MultiplyCodes<kCoding, kSpan>};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_CODE_PANEL_INL_H_
