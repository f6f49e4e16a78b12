// The usual method, in float32 panels, and the end of every method.

#include "simd/attention/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "simd/attention/key_block-inl.h"
#include "simd/attention/results-inl.h"
#include "simd/quant/row-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// A wider head is taken in ranges of columns, each of which computes the scores again.
constexpr size_t kMostCols = kResultFloats / kTileRows / kChunk * kChunk;

size_t MostQueries(const AttentionCall& call) {
  const size_t fit = kResultFloats / RoundUp(std::min(call.value_dim, kMostCols), kChunk);
  return std::min(kMostQueries, fit / kTileRows * kTileRows);
}

using Piece = QuerySet(const AttentionCall& call, size_t kv_head, Range queries, Range cols,
                       Range key_blocks);

// For pieces that fit a Results.
void ForEachPiece(const AttentionCall& call, size_t kv_head, Range all, Piece* piece) {
  const size_t most = MostQueries(call);
  for (size_t first = all.begin; first < all.end; first += most) {
    const Range queries{first, std::min(first + most, all.end)};
    const Range key_blocks =
        call.KeyBlocksOf({first / call.group(), DivCeil(queries.end, call.group())});
    QuerySet overflowed = 0;
    for (size_t col = 0; col < call.value_dim; col += kMostCols) {
      overflowed |= piece(call, kv_head, queries,
                          Range{col, std::min(col + kMostCols, call.value_dim)}, key_blocks);
    }
    if (call.peak_weight == 1) AttendAgain(call, kv_head, first, overflowed);
  }
}

HWY_NOINLINE QuerySet AttendPiece(const AttentionCall& call, size_t kv_head, Range queries,
                                  Range cols, Range key_blocks) {
  KeyBlockAttention attention(call, kv_head, queries);
  Results results(call, kv_head, queries, cols);
  for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
    if (!attention.Start(key_block)) continue;
    results.Merge(attention.softmaxes());
    attention.SumValues(cols, [&](size_t r, size_t col, const Chunk& sums)
                                  FUSENORM_LAMBDA { results.Add(r, col, sums); });
  }
  return results.Write();
}

HWY_NOINLINE QuerySet MergePiece(const AttentionCall& call, size_t kv_head, Range queries,
                                 Range cols, Range key_blocks) {
  Results results(call, kv_head, queries, cols);
  for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
    // Other cores have written them.
    const States later =
        call.StatesOf(std::min(key_block + 2, key_blocks.end - 1), kv_head, queries.begin);
    Prefetch(later.softmaxes, 0, 1);
    Prefetch(later.sums, 0, queries.size() * call.value_dim * sizeof(float));
    results.Take(call.StatesOf(key_block, kv_head, queries.begin));
  }
  return results.Write();
}

void Attend(const AttentionCall& call, size_t kv_head, Range queries, std::byte* /*workspace*/) {
  ForEachPiece(call, kv_head, queries, AttendPiece);
}

void MergeStates(const AttentionCall& call, size_t kv_head, Range queries) {
  ForEachPiece(call, kv_head, queries, MergePiece);
}

void AttendInPart(const AttentionCall& call, Range kv_heads, Range key_blocks,
                  std::byte* /*workspace*/) {
  const size_t dim = call.value_dim;
  for (size_t kv_head = kv_heads.begin; kv_head < kv_heads.end; ++kv_head) {
    for (size_t first = 0; first < call.queries_of_head(); first += kMostQueries) {
      const Range queries{first, std::min(first + kMostQueries, call.queries_of_head())};
      KeyBlockAttention attention(call, kv_head, queries);
      for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
        const bool seen = attention.Start(key_block);
        const States states = call.StatesOf(key_block, kv_head, first);
        attention.softmaxes().StoreTo(states, queries.size());
        if (!seen) continue;
        attention.SumValues({0, dim}, [&](size_t r, size_t col, const Chunk& sums) FUSENORM_LAMBDA {
          OutputElements(states.sums + r * dim, FUSENORM_F32)
              .Store(sums, col, std::min(kChunk, dim - col));
        });
      }
    }
  }
}

constexpr AttentionMethod kUsual = {kTileRows, MostQueries, Attend, AttendInPart};

}  // namespace

QuerySet WriteResults(const AttentionCall& call, size_t kv_head, Range queries, Range cols,
                      const float* totals, float* sums) {
  const size_t stride = RoundUp(cols.size(), kChunk);
  QuerySet overflowed = 0;
  for (size_t r = 0; r < queries.size(); ++r) {
    const Floats total = hn::Set(df, totals[r] == 0 ? 1 : totals[r]);
    Floats bits = hn::Zero(df);
    for (size_t c = 0; c < stride; c += kLanes) {
      float* at = sums + r * stride + c;
      const Floats sum = hn::Load(df, at);
      bits = hn::Or(bits, hn::Sub(sum, sum));
      // Adding 0 clears the sign of a zero, which hidden keys can change.
      hn::Store(hn::Add(hn::Div(sum, total), hn::Zero(df)), df, at);
    }
    if (!hn::AllFalse(df, hn::IsNaN(bits)) && std::isfinite(totals[r]))
      overflowed |= QuerySet{1} << r;
  }
  const size_t group = call.group();
  const TypeInfo& info = InfoOf(call.y.type);
  const size_t head_bytes = info.BytesOf(call.value_dim);
  auto* y = static_cast<std::byte*>(call.y.data) + kv_head * group * head_bytes +
            info.BytesOf(cols.begin);
  // Quantizing is quicker in bulk.
  QuantBlockQ8_0 quantized[kResultFloats / kChunk];
  if (!IsFloat(call.y.type)) NarrowRow(sums, queries.size() * stride, call.y.type, quantized);
  size_t token = queries.begin / group, head = queries.begin % group;
  for (size_t r = 0; r < queries.size(); ++r) {
    std::byte* to = y + token * call.y.stride + head * head_bytes;
    if (IsFloat(call.y.type)) {
      NarrowRow(sums + r * stride, cols.size(), call.y.type, to);
    } else {
      std::copy_n(quantized + r * stride / kChunk, stride / kChunk,
                  reinterpret_cast<QuantBlockQ8_0*>(to));
    }
    if (++head == group) head = 0, ++token;
  }
  return overflowed;
}

void AttendAgain(const AttentionCall& call, size_t kv_head, size_t first_query, QuerySet queries) {
  for (; queries != 0; queries &= queries - 1) {
    AttentionCall lighter = call;
    lighter.peak_weight = 0x1p-32f;
    const size_t query = first_query + std::countr_zero(queries);
    Attend(lighter, kv_head, {query, query + 1}, nullptr);
  }
}

const AttentionKernels kAttentionKernels = {&kUsual, MergeStates, ForFewQueries, InShorts,
                                            WorkspaceBytes};

FUSENORM_END_TARGET
