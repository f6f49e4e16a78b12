// The kernel of float weights, for a few rows and for many.
//
// One long chain of sums would lose a digit where the terms have one sign. So a slab is summed in
// kChains chains, each of every sixteenth term. Those are added by halves, the upper eight to the
// lower eight and so on, and then join the result. A stream has the chains in its lanes, and a tile
// takes them one after another.

#ifndef FUSENORM_SIMD_PRODUCT_FLOAT_KERNEL_INL_H_
#define FUSENORM_SIMD_PRODUCT_FLOAT_KERNEL_INL_H_

#include <algorithm>
#include <cstring>

#include "simd/product/tile-inl.h"
#include "simd/vec/words-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr size_t kChains = 16;
// The turn at which a tile takes each chain, so that they meet by halves; and the reverse.
inline constexpr uint8_t kTurnOf[kChains] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};
// A tile's sums, a panel's vectors and a broadcast input just fit AVX2's registers.
inline constexpr size_t kFloatTileRows = kLanes == 16 ? 8 : 6;

// Terms::Add(sum, operand, word of x) adds a term. Terms::Load gives consecutive operands, and
// Terms::Operand the kOperands of one word of weights. A tile may have one chain, for kTileChains.
template <class Terms>
class FloatKernelOf {
  static constexpr size_t kInputBytes = InfoOf(Terms::kInput).bytes;
  static constexpr size_t kWeightBytes = InfoOf(Terms::kWeights).bytes;
  static constexpr size_t kTermBytes = 4 / Terms::kOperands;  // Of weights.
  static constexpr size_t kChunkTerms = kChunk * kInputBytes / 4;
  static constexpr size_t kSlabTerms = kSlabChunks * kChunkTerms;
  static constexpr size_t kTileChains = Terms::kTileChains;
  // With a gap, or the chains' words of one step would compete for a set of the cache.
  static constexpr size_t kChainStride = kSlabTerms / kTileChains + 1;
  static constexpr size_t kVectorWords = kTileChains * kChainStride;
  static constexpr size_t kTileFetchBytes = kSlab * kWeightBytes + kCacheLineBytes;
  static constexpr size_t kStreamedRows = FUSENORM_SCALAR ? 0 : kLanes == 16 ? 16 : 4;
  static constexpr size_t kRowsTogether = kLanes == 16 ? 4 : 1;  // Of x, in a stream.

  static void Prepare(const void* values, size_t count, std::byte* to) {
    if (count == kSlab) {
      FUSENORM_UNROLL
      for (size_t i = 0; i < kSlab * kInputBytes; i += sizeof(Words)) {
        hn::Store(LoadWords(static_cast<const std::byte*>(values) + i), du,
                  reinterpret_cast<uint32_t*>(to + i));
      }
      return;
    }
    std::memcpy(to, values, count * kInputBytes);
    std::memset(to + count * kInputBytes, 0, (RoundUp(count, kChunk) - count) * kInputBytes);
  }

  // Each chain's terms together, so that a tile reads x in order.
  static void PrepareInTurns(const void* values, size_t count, std::byte* to) {
    alignas(kCacheLineBytes) std::byte padded[kSlab * kInputBytes];
    if (count < kSlab) {
      std::memset(padded, 0, sizeof(padded));
      values = std::memcpy(padded, values, count * kInputBytes);
    }
    for (size_t step = 0; step < kChains; step += kLanes) {
      const auto words =
          RowLanes(static_cast<const std::byte*>(values) + 4 * kChains * step, 4 * kChains)
              .Load<kChains>(0);
      FUSENORM_UNROLL
      for (size_t chain = 0; chain < kChains; ++chain) {
        hn::Store(words[chain], du,
                  reinterpret_cast<uint32_t*>(to) + kTurnOf[chain] * kChains + step);
      }
    }
  }

#if !FUSENORM_SCALAR
  static constexpr size_t kChainVectors = kChains / kLanes;

  // Adds the halves of its lanes, until four are left.
  template <class D>
  static HWY_INLINE auto ToFour(D /*d*/, hn::Vec<D> v) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      return v;
    } else {
      const hn::Half<D> half;
      return ToFour(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
    }
  }

  // Four rows of weights over `depth`, which is at most a slab.
  template <size_t kRows>
  static HWY_INLINE void StreamSlab(const std::byte* const (&rows)[4], size_t first, size_t depth,
                                    const std::byte* x, size_t row_step, float* stored,
                                    size_t ahead) {
    Floats chains[kRows * 4][kChainVectors];
    ForEachSum<kRows * 4, kChainVectors>([&](size_t i, size_t v)
                                             FUSENORM_LAMBDA { chains[i][v] = hn::Zero(df); });
    const auto add_chunk = [&](size_t input, const auto& weights_of) FUSENORM_LAMBDA {
      FUSENORM_UNROLL
      for (size_t term = 0; term < kChunkTerms; term += kLanes) {
        const auto operands = WordsFrom<4>([&](size_t w) FUSENORM_LAMBDA {
          return Terms::Load(weights_of(w) + term * kTermBytes);
        });
        ForEachSum<kRows, 4>([&](size_t r, size_t w) FUSENORM_LAMBDA {
          Floats& sum = chains[4 * r + w][term / kLanes % kChainVectors];
          sum = Terms::Add(sum, operands[w],
                           LoadWords(x + r * row_step + input * kInputBytes + 4 * term));
        });
      }
    };
    size_t input = 0;
    for (; input + kChunk <= depth; input += kChunk) {
      const auto weights_of = [&](size_t w) FUSENORM_LAMBDA {
        return rows[w] + (first + input) * kWeightBytes;
      };
      FUSENORM_UNROLL
      for (size_t w = 0; w < 4; ++w) Prefetch(weights_of(w), ahead, kChunk * kWeightBytes);
      add_chunk(input, weights_of);
    }
    if (HWY_UNLIKELY(input < depth)) {
      alignas(kCacheLineBytes) std::byte padded[4][kChunk * kWeightBytes] = {};
      for (size_t w = 0; w < 4; ++w) {
        // Not memcpy, since a call would take the sums out of their registers.
        for (size_t i = 0; i < (depth - input) * kWeightBytes; ++i) {
          padded[w][i] =
              static_cast<const volatile std::byte*>(rows[w])[(first + input) * kWeightBytes + i];
        }
      }
      add_chunk(input, [&](size_t w) FUSENORM_LAMBDA { return padded[w]; });
    }
    const hn::Full128<float> d;
    FUSENORM_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      hn::Vec<decltype(d)> fours[4];
      FUSENORM_UNROLL
      for (size_t w = 0; w < 4; ++w) {
        Floats* v = chains[4 * r + w];
        if constexpr (kChainVectors == 4) v[0] = hn::Add(v[0], v[2]), v[1] = hn::Add(v[1], v[3]);
        if constexpr (kChainVectors >= 2) v[0] = hn::Add(v[0], v[1]);
        fours[w] = ToFour(df, v[0]);
      }
      TransposeFours(fours);
      const auto slab = hn::Add(hn::Add(fours[0], fours[2]), hn::Add(fours[1], fours[3]));
      hn::Store(hn::Add(hn::Load(d, stored + r * kChunk), slab), d, stored + r * kChunk);
    }
  }

  // Four rows of weights share each load of x, and each fetches ahead in itself.
  static HWY_INLINE void StreamRows(const WeightRows weights, size_t outputs, const InputRows x) {
    const size_t row_bytes = weights.depth * kWeightBytes;
    const size_t within = std::min(kLeastAhead / 4, row_bytes);
    for (size_t output = 0; output < outputs; output += 4) {
      const std::byte* rows[4];
      FUSENORM_UNROLL
      for (size_t w = 0; w < 4; ++w)
        rows[w] = weights.data + std::min(output + w, outputs - 1) * weights.stride;
      const std::byte* inputs = x.data;
      for (size_t first = 0; first < weights.depth; first += kSlab, inputs += x.part_step) {
        // Near its end, that is in the row that will take its place.
        const size_t ahead = first * kWeightBytes + within < row_bytes
                                 ? within
                                 : within + 4 * weights.stride - row_bytes;
        ForEachTile<kRowsTogether>(x.rows, [&]<size_t kRows>(size_t r) FUSENORM_LAMBDA {
          StreamSlab<kRows>(rows, first, std::min(kSlab, weights.depth - first),
                            inputs + r * x.row_step, x.row_step, SumOf(x.sums, x.rows, r, output),
                            r == 0 ? ahead : 0);
        });
      }
    }
  }
#endif

  static void Stream([[maybe_unused]] const WeightRows& weights, [[maybe_unused]] size_t outputs,
                     [[maybe_unused]] const InputRows& x, bool /*resumes*/) {
#if !FUSENORM_SCALAR
    StreamRows(weights, outputs, x);
#endif
  }

  // A panel's vector is [kTileChains, the terms of each].
  static void Decode(const WeightRows& weights, std::byte* vector, Fetch& given) {
    constexpr size_t kWords = std::max<size_t>(kLanes, 4);
    Fetch fetch = given;
    RowLanes rows(weights.data, weights.stride);
    auto* to = reinterpret_cast<Words*>(vector);
    for (size_t left = weights.depth / kChunk; left != 0; --left, to += kChunkTerms / kTileChains) {
      FUSENORM_UNROLL
      for (size_t first = 0; first < kChunkTerms; first += kWords * Terms::kOperands) {
        const auto words = rows.Load<kWords>(first * kTermBytes);
        FUSENORM_UNROLL
        for (size_t i = 0; i < kWords * Terms::kOperands; ++i) {
          const size_t term = first + i;
          FetchChunk<kLanes * kChunk * kWeightBytes, kChunkTerms>(fetch, term);
          to[kTurnOf[term % kTileChains] * kChainStride + term / kTileChains] =
              Terms::Operand(words[i / Terms::kOperands], i % Terms::kOperands);
        }
      }
      rows.Advance(kChunk * kWeightBytes);
    }
    given = fetch;
  }

  template <size_t kRows>
  static HWY_INLINE void MultiplyTile(const Words* panel, size_t terms, const std::byte* x,
                                      size_t row_step, bool in_turns, float* stored, Fetch& fetch) {
    const size_t term_step = in_turns ? 4 : 4 * kTileChains;
    Floats waiting[4][kRows][kTileVectors];  // Sums of 1, 2, 4 and 8 chains.
    FUSENORM_ROLLED
    for (size_t turn = 0; turn < kTileChains; ++turn) {
      Floats sums[kRows][kTileVectors];
      ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v)
                                          FUSENORM_LAMBDA { sums[r][v] = hn::Zero(df); });
      const Words* operands = panel + turn * kChainStride;
      const std::byte* inputs = x + (in_turns ? 4 * kChains * turn : 4 * kTurnOf[turn]);
      // It fetches once for each chunk of a whole slab.
      constexpr size_t kRun = kTileChains == 1 ? kChunkTerms : kSlabTerms;
      for (size_t first = 0; first < terms; first += kRun) {
        if (fetch.step != 0 && turn % 2 == 0) FetchChunk<kTileFetchBytes>(fetch);
        FUSENORM_ROLLED
        for (const Words* end = operands + std::min(kRun, terms) / kTileChains; operands != end;
             ++operands, inputs += term_step) {
          const auto weights = WordsFrom<kTileVectors>(
              [&](size_t v) FUSENORM_LAMBDA { return operands[v * kVectorWords]; });
          ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
            sums[r][v] = Terms::Add(sums[r][v], weights[v], Broadcast(inputs + r * row_step));
          });
        }
      }
      size_t level = 0;
      FUSENORM_ROLLED
      for (; (turn >> level & 1) != 0; ++level) {
        ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          sums[r][v] = hn::Add(waiting[level][r][v], sums[r][v]);
        });
      }
      if (turn + 1 == kTileChains) {
        return ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          SumAt(stored, r, v) = hn::Add(SumAt(stored, r, v), sums[r][v]);
        });
      }
      ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v)
                                          FUSENORM_LAMBDA { waiting[level][r][v] = sums[r][v]; });
    }
  }

  static void Multiply(const std::byte* panel, size_t depth, const InputRows& given_x,
                       Fetch& given) {
    const InputRows x = given_x;
    Fetch fetch = given;
    ForEachTile<kFloatTileRows>(x.rows, [&]<size_t kRows>(size_t first) FUSENORM_LAMBDA {
      MultiplyTile<kRows>(reinterpret_cast<const Words*>(panel), depth / kChunk * kChunkTerms,
                          x.data + first * x.row_step, x.row_step, x.prepared,
                          x.sums + first * kChunk, fetch);
    });
    given = fetch;
  }

 public:
  static constexpr ProductKernel kKernel = {
      .name = FUSENORM_TARGET_NAME,
      .input_type = Terms::kInput,
      .for_long_rows = {kStreamedRows, {Prepare, kSlab, kSlab* kInputBytes}, Stream},
      .for_short_rows = {},
      .lanes = kLanes,
      .panel_rows = kTileVectors * kLanes,
      .vector_bytes = kVectorWords * sizeof(Words),
      .tile_rows = kFloatTileRows,
      .tile_fetch_bytes = kTileFetchBytes,
      .for_tiles = {kTileChains == 1 ? Prepare : PrepareInTurns, kSlab, kSlab* kInputBytes},
      .decode = Decode,
      .multiply = Multiply};
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_FLOAT_KERNEL_INL_H_
