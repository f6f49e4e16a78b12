// Decoding's method. Each key and value goes from memory to the multipliers once, for
// all the queries that share it. A score is summed in 8 lanes, so its bits are not the usual
// method's.
//
// It takes a strip of keys for every KV head in turn, since a cache that keeps a token's heads
// together is then read as one stream.

#include <algorithm>

#include "simd/attention/results-inl.h"
#include "simd/dispatch/caches.h"

#if !FUSENORM_SCALAR
#include "simd/attention/strip_tiles-inl.h"
#endif

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR
const AttentionMethod* ForFewQueries(const AttentionCall& /*call*/) { return nullptr; }
#else
namespace {

constexpr size_t kMostRows = kLeastQueriesInShorts;  // Queries of a KV head.
constexpr size_t kMostFloats = 4096;                 // Of those queries, and of their results.
constexpr size_t kAllFloats = 10'240;                // With their scores.
constexpr size_t kTileQueries = 4;

// Calls visit.operator()<rows>(first) for the fewest near-equal tiles.
template <class Visitor>
HWY_INLINE void ForEachTile(size_t rows, const Visitor& visit) {
  for (size_t first = 0, left = DivCeil(rows, kTileQueries); left != 0; --left) {
    const size_t count = left == 1                                  ? rows - first
                         : rows - first > (kTileQueries - 1) * left ? kTileQueries
                                                                    : kTileQueries - 1;
    WithRows<kTileQueries>(
        count, [&]<size_t kRows>() FUSENORM_LAMBDA { visit.template operator()<kRows>(first); });
    first += count;
  }
}

// All the queries of some KV heads.
class FewQueries {
 public:
  // `q` has room for those queries, and `scores` for a key block of each.
  HWY_INLINE FewQueries(const AttentionCall& call, Range kv_heads, float* q, float* scores)
      : call_(call),
        kv_heads_(kv_heads),
        rows_(call.queries_of_head()),
        q_(q),
        scores_(scores),
        k_(KeysOf(call, kv_heads.begin)),
        v_(ValuesOf(call, kv_heads.begin)) {
    const Floats scale = hn::Set(df, call.scale);
    for (size_t i = 0; i < kv_heads.size() * rows_; ++i) {
      const InputElements query = QueryOf(call, kv_heads.begin + i / rows_, i % rows_);
      for (size_t col = 0; col < call.head_dim; col += kChunk) {
        const Chunk chunk = query.Load(col, kChunk);
        StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(chunk.v[k], scale); }),
                   q + i * call.head_dim + col);
      }
      if (kMultipliesCodes && call.k.type == FUSENORM_Q8_0)
        RoundQuery(q + i * call.head_dim, call.head_dim);
    }
  }

  HWY_NOINLINE void Attend(size_t key_block, const States& states) {
    const size_t all_rows = kv_heads_.size() * rows_;
    if (!FindKeys(key_block)) {
      for (size_t i = 0; i < all_rows; ++i)
        states.softmaxes[2 * i] = kNoPeak, states.softmaxes[2 * i + 1] = 0;
      return;
    }
    ForEachStrip(/*of_values=*/false, [&]<size_t kRows>(const auto& strip, size_t row, size_t key,
                                                        Lookahead& ahead) FUSENORM_LAMBDA {
      ScoreTile<kRows>(strip, q_ + row * call_.head_dim, call_.head_dim,
                       scores_ + row * kKeyBlock + key, ahead);
    });
    const Range computed{0, RoundUp(count_, kChunk)};
    for (size_t i = 0; i < all_rows; ++i) {
      float* scores = scores_ + i * kKeyBlock;
      if (call_.soft_cap != 0) CapScores(call_.soft_cap, computed, scores);
      if (masked_) {
        const size_t group = call_.group(),
                     head = (kv_heads_.begin + i / rows_) * group + i % group;
        AddMask({addends_[i % rows_ / group], FUSENORM_F32}, call_.SlopeOf(head), kKeyBlock,
                computed, scores);
      }
      states.softmaxes[2 * i] = PeakOf(scores, computed.end);
    }
    for (size_t i = 0; i < all_rows; ++i) {
      states.softmaxes[2 * i + 1] =
          Weigh(states.softmaxes[2 * i], scores_ + i * kKeyBlock, computed.end);
    }
    std::fill_n(states.sums, all_rows * call_.value_dim, 0.0f);
    ForEachStrip(/*of_values=*/true, [&]<size_t kRows>(const auto& strip, size_t row, size_t key,
                                                       Lookahead& ahead) FUSENORM_LAMBDA {
      SumTile<kRows>(strip, scores_ + row * kKeyBlock + key, call_.value_dim,
                     states.sums + row * call_.value_dim, ahead);
    });
  }

 private:
  // Lists the keys that any token sees, and what each token adds to their scores.
  HWY_INLINE bool FindKeys(size_t key_block) {
    base_ = key_block * kKeyBlock;
    Sight sights[kMostQueriesToSplitKeys];
    const size_t tokens = call_.queries;
    for (size_t t = 0; t < tokens; ++t) sights[t] = SightOf(call_, t, key_block, addends_[t]);
    if (std::count(sights, sights + tokens, Sight::kNothing) == static_cast<ptrdiff_t>(tokens))
      return false;
    masked_ =
        std::count(sights, sights + tokens, Sight::kAllAlike) != static_cast<ptrdiff_t>(tokens);
    for (size_t i = 0; i < kKeyBlock; ++i) keys_[i] = static_cast<uint8_t>(i);
    count_ = kKeyBlock;
    if (!masked_) return true;
    for (size_t t = 0; t < tokens; ++t) {
      if (sights[t] != Sight::kOther)
        std::fill_n(addends_[t], kKeyBlock, sights[t] == Sight::kNothing ? kHidden : 0);
    }
    count_ = 0;
    for (size_t i = 0; i < kKeyBlock; ++i) {
      bool seen = false;
      for (size_t t = 0; t < tokens; ++t) seen |= (addends_[t][count_] = addends_[t][i]) != kHidden;
      if (seen) keys_[count_++] = static_cast<uint8_t>(i);
    }
    std::fill(keys_ + count_, keys_ + kKeyBlock, keys_[count_ - 1]);
    for (size_t t = 0; t < tokens; ++t)
      std::fill(addends_[t] + count_, addends_[t] + kKeyBlock, kHidden);
    return true;
  }

  // A strip that comes later: of the keys, the values, or the next key block's keys.
  struct Later {
    const HeadRows& rows;
    size_t head_stride;
    Range keys;
  };
  HWY_INLINE Later LaterThan(bool of_values, size_t key) const {
    const size_t all = RoundUp(count_, kStripKeys);
    const size_t lead =
        std::min(kKeyBlock, RoundUp(DivCeil(kLeastAhead, kv_heads_.size() * k_.bytes), kStripKeys));
    const size_t at = (of_values ? all : 0) + key + lead;
    const size_t first = std::min(
        call_.keys,
        base_ + (at >= 2 * all ? kKeyBlock + at - 2 * all : keys_[at >= all ? at - all : at]));
    const bool values = at >= all && at < 2 * all;
    return {values ? v_ : k_,
            values ? call_.v.head_stride : call_.k.head_stride,
            {first, std::min(first + kStripKeys, call_.keys)}};
  }

  // Calls tile.operator()<rows>(strip, first row, first key, ahead).
  template <class Tile>
  HWY_INLINE void ForEachStrip(bool of_values, const Tile& tile) {
    const HeadRows& rows = of_values ? v_ : k_;
    const size_t heads = kv_heads_.size(),
                 head_stride = (of_values ? call_.v : call_.k).head_stride;
    const size_t chunks = (of_values ? call_.value_dim : call_.head_dim) / kChunk;
    const size_t reads = heads * chunks * DivCeil(rows_, kTileQueries);  // Of chunks, for a key.
    for (size_t key = 0; key < count_; key += kStripKeys) {
      const std::byte* strip[kStripKeys];
      for (size_t i = 0; i < kStripKeys; ++i) strip[i] = rows.At(base_ + keys_[key + i]);
      const Later later = LaterThan(of_values, key);
      const size_t stride = later.rows.stride;
      const bool is_one_run = later.keys.size() == kStripKeys &&
                              IsOneRun(stride, heads * later.rows.bytes) &&
                              (heads == 1 || later.head_stride < stride) &&
                              later.rows.At(later.keys.begin) + (kStripKeys - 1) * stride ==
                                  later.rows.At(later.keys.end - 1);
      Lookahead ahead{
          reinterpret_cast<uintptr_t>(is_one_run ? later.rows.At(later.keys.begin) : strip[0]),
          is_one_run ? DivCeil(stride, reads) : 0};
      for (size_t head = 0; head < heads; ++head) {
        if (head != 0) {
          for (const std::byte*& row : strip) row += head_stride;
        }
        HeadRows of_head = later.rows;
        of_head.data += head * later.head_stride;
        for (size_t i = later.keys.begin; !is_one_run && i < later.keys.end; ++i) of_head.Fetch(i);
        const auto tiles = [&](const auto& reader) FUSENORM_LAMBDA {
          ForEachTile(rows_, [&]<size_t kRows>(size_t first) FUSENORM_LAMBDA {
            tile.template operator()<kRows>(reader, head * rows_ + first, key, ahead);
          });
        };
        if (IsFloat(rows.type)) {
          InlineVisitFloat(rows.type,
                           [&]<class T>(T) FUSENORM_LAMBDA { tiles(FloatStrip<T>{strip}); });
        } else if (rows.type == FUSENORM_Q8_0) {
          tiles(Q8Strip{strip});
        } else {
          DecodeStrip(rows.type, strip, {0, chunks}, decoded_);
          tiles(DecodedStrip{decoded_});
        }
      }
    }
  }

  DecodedBlocks decoded_[kWidest / kChunk];
  HWY_ALIGN float addends_[kMostQueriesToSplitKeys][kKeyBlock];
  const AttentionCall& call_;
  const Range kv_heads_;
  const size_t rows_;  // Of each.
  const float* q_;
  float* scores_;
  const HeadRows k_, v_;  // Of the first.

  // Of the key block.
  size_t base_ = 0;
  size_t count_ = 0;
  bool masked_ = false;
  uint8_t keys_[kKeyBlock];
};

HWY_NOINLINE QuerySet AttendOnce(const AttentionCall& call, size_t kv_head) {
  HWY_ALIGN float q[kAllFloats];
  float *scores = q + call.queries_of_head() * call.head_dim,
        *sums = scores + call.queries_of_head() * kKeyBlock;
  float softmaxes[2 * kMostRows];
  FewQueries few(call, {kv_head, kv_head + 1}, q, scores);
  Results results(call, kv_head, {0, call.queries_of_head()}, {0, call.value_dim});
  const Range key_blocks = call.KeyBlocksOf({0, call.queries});
  for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
    few.Attend(key_block, {softmaxes, sums});
    results.Take({softmaxes, sums});
  }
  return results.Write();
}

void Attend(const AttentionCall& call, size_t kv_head, Range /*queries*/,
            std::byte* /*workspace*/) {
  AttendAgain(call, kv_head, 0, AttendOnce(call, kv_head));
}

void AttendInPart(const AttentionCall& call, Range kv_heads, Range key_blocks,
                  std::byte* /*workspace*/) {
  constexpr size_t kRows = 2 * kMostRows, kFloats = 2 * kMostFloats;
  HWY_ALIGN float q[kFloats], scores[kRows * kKeyBlock];
  const size_t fit = std::min(kRows, kFloats / call.head_dim) / call.queries_of_head();
  const size_t together = call.k.head_stride < call.k.stride
                              ? DivCeil(kv_heads.size(), DivCeil(kv_heads.size(), fit))
                              : 1;
  for (size_t first = kv_heads.begin; first < kv_heads.end; first += together) {
    FewQueries few(call, {first, std::min(first + together, kv_heads.end)}, q, scores);
    for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
      few.Attend(key_block, call.StatesOf(key_block, first));
    }
  }
}

size_t MostQueries(const AttentionCall& /*call*/) { return kMostRows; }

constexpr AttentionMethod kMethod = {kMostRows, MostQueries, Attend, AttendInPart};

}  // namespace

const AttentionMethod* ForFewQueries(const AttentionCall& call) {
  const size_t rows = call.queries_of_head(), widest = std::max(call.head_dim, call.value_dim);
  const bool suits = call.queries <= kMostQueriesToSplitKeys && rows < kMostRows &&
                     rows * widest <= kMostFloats &&
                     rows * (2 * widest + kKeyBlock) <= kAllFloats && widest <= kWidest &&
                     (call.head_dim | call.value_dim) % kChunk == 0;
  return suits ? &kMethod : nullptr;
}
#endif

FUSENORM_END_TARGET
