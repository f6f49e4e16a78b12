// The kernel of float weights, for a few rows and for many.
//
// One long chain of sums would lose a digit where the terms have one sign. So a slab is summed in
// four chains, each of every fourth term. Those are added in pairs, and then join the result. A
// stream has the chains in its lanes, and a tile takes them one after another.

#ifndef FUSENORM_SIMD_PRODUCT_FLOAT_KERNEL_INL_H_
#define FUSENORM_SIMD_PRODUCT_FLOAT_KERNEL_INL_H_

#include <algorithm>
#include <cstring>

#include "simd/dispatch/caches.h"
#include "simd/product/tile-inl.h"
#include "simd/vec/words-inl.h"

FUSENORM_BEGIN_TARGET

// A tile's sums, a panel's vectors and a broadcast input just fit AVX2's registers.
inline constexpr size_t kFloatTileRows = kLanes == 16 ? 8 : 6;

// Terms::Add(sum, operand, word of x) adds a term. Terms::Operand gives each of the kOperands of
// one word of weights, and Terms::Four each of those fours of operands that 16 bytes of weights
// hold. A tile has kTileChains, which is 4 or 1.
template <class Terms>
class FloatKernelOf {
  static constexpr size_t kInputBytes = InfoOf(Terms::kInput).bytes;
  static constexpr size_t kWeightBytes = InfoOf(Terms::kWeights).bytes;
  static constexpr size_t kTermBytes = 4 / Terms::kOperands;  // Of weights.
  static constexpr size_t kChunkTerms = kChunk * kInputBytes / 4;
  static constexpr size_t kSlabTerms = kSlabChunks * kChunkTerms;
  static constexpr size_t kTileChains = Terms::kTileChains;
  // With gaps, or the words of one turn would compete for a set of the cache.
  static constexpr size_t kChainStride = kSlabTerms / kTileChains + 2;
  static constexpr size_t kVectorWords = kTileChains * kChainStride;
  static constexpr size_t kTileFetchBytes = kSlab * kWeightBytes + kCacheLineBytes;
  static constexpr size_t kStreamedRows = FUSENORM_SCALAR ? 0 : kLanes == 16 ? 16 : 5;

  // Copies values, and fills their last chunk with zeros.
  static HWY_NOINLINE std::byte* Pad(const void* values, size_t count, size_t bytes,
                                     std::byte* to) {
    std::memset(to + count * bytes, 0, (RoundUp(count, kChunk) - count) * bytes);
    return static_cast<std::byte*>(std::memcpy(to, values, count * bytes));
  }

  static void Prepare(const void* values, size_t count, std::byte* to) {
    if (count == kSlab) {
      FUSENORM_UNROLL
      for (size_t i = 0; i < kSlab * kInputBytes; i += sizeof(Words)) {
        hn::Store(LoadWords(static_cast<const std::byte*>(values) + i), du,
                  reinterpret_cast<uint32_t*>(to + i));
      }
      return;
    }
    Pad(values, count, kInputBytes, to);
  }

#if !FUSENORM_SCALAR
  // A stream's sums, in vectors of weights by rows of x. Each four lanes have a row of weights.
  static constexpr size_t kWide = kLanes == 4 ? 4 : 2, kRowsTogether = kLanes == 16 ? 8 : 5;
  static constexpr size_t kOutputs = kWide * kFours;

  // The four chains of each row of weights join its sum.
  template <class Floats>  // So that only its own branch is compiled.
  static HWY_INLINE void AddChains(Floats a, Floats b, Floats c, Floats e, float* stored) {
    Floats by_chain[4] = {a, b, c, e};
    TransposeFours(by_chain);
    Floats slab = hn::Add(hn::Add(by_chain[0], by_chain[1]), hn::Add(by_chain[2], by_chain[3]));
    const hn::FixedTag<float, kOutputs> d;
    if constexpr (kWide == 4) {
      hn::Store(hn::Add(hn::Load(d, stored), slab), d, stored);
    } else {
      const hn::Repartition<uint64_t, decltype(d)> d64;
      const auto pairs = hn::ConcatEven(d64, hn::BitCast(d64, hn::UpperHalf(d, slab)),
                                        hn::BitCast(d64, hn::LowerHalf(d, slab)));
      hn::Store(hn::Add(hn::Load(d, stored), hn::BitCast(d, pairs)), d, stored);
    }
  }

  // The rows of weights over whole chunks, up to a slab.
  template <size_t kRows>
  static HWY_INLINE void StreamSlab(const std::byte* const* rows, size_t depth, const std::byte* x,
                                    size_t row_stride, float* stored, Fetch fetch, size_t apart) {
    Floats chains[kRows][kWide];
    ForEachSum<kRows, kWide>([&](size_t r, size_t v)
                                 FUSENORM_LAMBDA { chains[r][v] = hn::Zero(df); });
    for (size_t input = 0; input < depth; input += kChunk, fetch.address += fetch.pace) {
      const size_t offset = Opaque(input * kWeightBytes);
      const std::byte* inputs[kRows];
      ForEachSum<kRows, 1>([&](size_t r, size_t) FUSENORM_LAMBDA {
        inputs[r] = Opaque(x + r * row_stride + input * kInputBytes);
      });
      FUSENORM_UNROLL
      for (size_t term = 0; term < kChunkTerms; term += 4) {
        FUSENORM_UNROLL
        for (size_t i = term * kOutputs / kChunkTerms; i < (term + 4) * kOutputs / kChunkTerms;
             ++i) {
          Prefetch(reinterpret_cast<const void*>(Opaque(fetch.address)), i * apart,
                   kChunk * kWeightBytes);
        }
        const auto operands = WordsFrom<kWide>([&](size_t v) FUSENORM_LAMBDA {
          const auto at = [&](size_t four) FUSENORM_LAMBDA {
            return rows[four * kWide + v] + offset + term * kTermBytes / 16 * 16;
          };
          return Terms::Four([&](auto d, size_t four)
                                 FUSENORM_LAMBDA { return GatherRuns<16>(d, four, at); },
                             term / 4 % Terms::kOperands);
        });
        ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          const auto* words = reinterpret_cast<const uint32_t*>(inputs[r]);
          chains[r][v] = Terms::Add(chains[r][v], operands[v], hn::LoadDup128(du, words + term));
        });
      }
    }
    ForEachSum<kRows, 1>([&](size_t r, size_t) FUSENORM_LAMBDA {
      AddChains(chains[r][0], chains[r][1], chains[r][2 % kWide], chains[r][3 % kWide],
                stored + r * kChunk);
    });
  }

  // The rows of weights share each load of x, and memory comes fastest in order. If that would not
  // fit the first-level cache, each row fetches ahead in itself.
  static HWY_INLINE void StreamRows(const WeightRows weights, size_t outputs, const InputRows x) {
    const size_t row_bytes = weights.depth * kWeightBytes;
    const size_t within = std::min(kLeastAhead / kOutputs, row_bytes);
    const size_t strip_bytes = kOutputs * weights.stride;
    const bool in_order =
        IsOneRun(weights.stride, row_bytes) && 2 * strip_bytes <= CpuCaches().first;
    constexpr size_t kBytes = kChunk * kWeightBytes;
    for (size_t output = 0; output < outputs; output += kOutputs) {
      const auto strip = reinterpret_cast<uintptr_t>(weights.data + output * weights.stride);
      const std::byte* inputs = x.data;
      for (size_t first = 0; first < weights.depth; first += kSlab, inputs += x.part_stride) {
        const size_t depth = std::min(kSlab, weights.depth - first);
        alignas(kCacheLineBytes) std::byte padded[kOutputs][kSlab * kWeightBytes];
        const std::byte* rows[kOutputs];
        FUSENORM_UNROLL
        for (size_t w = 0; w < kOutputs; ++w) {
          rows[w] = weights.data + std::min(output + w, outputs - 1) * weights.stride +
                    first * kWeightBytes;
          if (HWY_UNLIKELY(depth % kChunk != 0))
            rows[w] = Pad(rows[w], depth, kWeightBytes, padded[w]);
        }
        // Near a row's end, that is in the row that will take its place.
        const size_t done = first * kWeightBytes,
                     ahead = done + within < row_bytes ? within : within + strip_bytes - row_bytes;
        const Fetch fetch =
            in_order ? Fetch{strip + std::max(strip_bytes, kLeastAhead) + kOutputs * done,
                             kOutputs * kBytes}
                     : Fetch{strip + done + ahead, kBytes};
        ForEachTile<kRowsTogether>(x.rows, [&]<size_t kRows>(size_t r) FUSENORM_LAMBDA {
          StreamSlab<kRows>(rows, depth, inputs + r * x.row_stride, x.row_stride,
                            SumOf(x.sums, x.rows, r, output),
                            {fetch.address, r == 0 ? fetch.pace : 0},
                            in_order ? kBytes : weights.stride);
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
          to[term % kTileChains * kChainStride + term / kTileChains] =
              Terms::Operand(words[i / Terms::kOperands], i % Terms::kOperands);
        }
      }
      rows.Advance(kChunk * kWeightBytes);
    }
    given = fetch;
  }

  template <size_t kRows>
  static HWY_INLINE void MultiplyTile(const Words* panel, size_t terms, const std::byte* x,
                                      size_t row_stride, float* stored, Fetch& fetch) {
    Floats waiting[2][kRows][kTileVectors];
    FUSENORM_UNROLL
    for (size_t chain = 0; chain < kTileChains; ++chain) {
      Floats sums[kRows][kTileVectors];
      ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v)
                                          FUSENORM_LAMBDA { sums[r][v] = hn::Zero(df); });
      const Words* operands = panel + chain * kChainStride;
      const std::byte* inputs = x + 4 * chain;
      const auto turn = [&](const auto& then) FUSENORM_LAMBDA {
        const auto weights = WordsFrom<kTileVectors>(
            [&](size_t v) FUSENORM_LAMBDA { return operands[v * kVectorWords]; });
        ForEachSum<kRows, kTileVectors>([&](size_t r, size_t v) FUSENORM_LAMBDA {
          sums[r][v] = Terms::Add(sums[r][v], weights[v], Broadcast(inputs + r * row_stride));
          then(r, v);
        });
      };
      // It fetches once for each chunk of a whole slab.
      for (size_t left = terms / kTileChains - 1; left != 0;) {
        if (fetch.pace != 0) FetchChunk<kTileFetchBytes>(fetch);
        const size_t turns = std::min(left, kChunkTerms);
        left -= turns;
        FUSENORM_ROLLED
        for (const Words* end = operands + turns; operands != end;
             ++operands, inputs += 4 * kTileChains) {
          turn([](size_t, size_t) FUSENORM_LAMBDA {});
        }
      }
      // Each sum is stored as it ends, since a run of stores would hold up the next chain.
      turn([&](size_t r, size_t v) FUSENORM_LAMBDA {
        Floats sum = chain % 2 == 0 ? sums[r][v] : hn::Add(waiting[chain / 2][r][v], sums[r][v]);
        if (chain == 3) sum = hn::Add(waiting[0][r][v], sum);
        if (chain + 1 == kTileChains) {
          SumAt(stored, r, v) = hn::Add(SumAt(stored, r, v), sum);
        } else {
          waiting[chain / 2][r][v] = sum;
        }
        asm volatile("" : : "i"(0));
      });
      // Or the compiler would look for registers to keep them in.
      if (chain + 1 < kTileChains) asm volatile("" : "+m"(waiting));
    }
  }

  static void Multiply(const std::byte* panel, size_t depth, const InputRows& given_x,
                       Fetch& given) {
    const InputRows x = given_x;
    Fetch fetch = given;
    ForEachTile<kFloatTileRows>(x.rows, [&]<size_t kRows>(size_t first) FUSENORM_LAMBDA {
      MultiplyTile<kRows>(reinterpret_cast<const Words*>(panel), depth / kChunk * kChunkTerms,
                          x.data + first * x.row_stride, x.row_stride, x.sums + first * kChunk,
                          fetch);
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
      .tiles = {.vector_bytes = kVectorWords * sizeof(Words),
                .rows = kFloatTileRows,
                .fetch_bytes = kTileFetchBytes,
                .preparer = {Prepare, kSlab, kSlab* kInputBytes},
                .decode = Decode,
                .multiply = Multiply}};
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_FLOAT_KERNEL_INL_H_
