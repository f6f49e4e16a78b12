// Attention of some queries to one key block, with a softmax over that block alone.

#ifndef FUSENORM_SIMD_ATTENTION_KEY_BLOCK_INL_H_
#define FUSENORM_SIMD_ATTENTION_KEY_BLOCK_INL_H_

#include <algorithm>
#include <cstring>

#include "simd/attention/panels-inl.h"
#include "simd/attention/softmax-inl.h"

FUSENORM_BEGIN_TARGET

static_assert(kMostQueries % kTileRows == 0);

class KeyBlockAttention {
 public:
  // For up to kMostQueries.
  HWY_INLINE KeyBlockAttention(const AttentionCall& call, size_t kv_head, Range queries)
      : call_(call),
        k_(KeysOf(call, kv_head)),
        v_(ValuesOf(call, kv_head)),
        count_(queries.size()) {
    const size_t group = call.group();
    size_t token = queries.begin / group, head = queries.begin % group;
    for (size_t r = 0; r < count_; ++r) {
      tokens_[r] = token;
      slopes_[r] = call.SlopeOf(kv_head * group + head);
      const HeadRows q(call.q, kv_head * group + head, std::min(call.head_dim, 2 * kKeyDepth),
                       call.queries);
      q_rows_[r] = q[token].At(0);
      q.Fetch(token);
      if (++head == group) head = 0, ++token;
    }
  }

  // Computes the softmaxes. Returns whether any query may see a key.
  HWY_INLINE bool Start(size_t key_block) {
    softmaxes_.Clear();
    const bool first = q_col_ == SIZE_MAX;
    if (!FindSeen(key_block)) return false;
    // Each later key block is fetched during the one before.
    for (size_t key = any_.begin; first && key < any_.end; ++key) k_.Fetch(key);
    MultiplyKeys();
    ForEachTile([&](Range rows, Range seen) FUSENORM_LAMBDA { Softmax(rows, WholeChunks(seen)); });
    return true;
  }

  HWY_INLINE const Softmaxes& softmaxes() const { return softmaxes_; }

  // Calls take(query, col, sums) with each chunk of `cols` of the weighted values. It may leave out
  // a query that sees no key.
  template <class Take>
  HWY_INLINE void SumValues(Range cols, const Take& take) {
    RowsAhead ahead(k_, RoundUp(any_.end, kKeyBlock));
    for (size_t col = cols.begin; col < cols.end; col += kChunk) {
      const size_t width = std::min(kChunk, cols.end - col);
      const bool finite = PackValues(v_, any_, {col, col + width}, ahead, panels_);
      ForEachTile([&](Range rows, Range seen) FUSENORM_LAMBDA {
        HWY_ALIGN float sums[kTileRows][kChunk];
        if (width < kChunk || !finite) std::memset(sums, 0, sizeof(sums));
        if (HWY_LIKELY(finite)) {
          MultiplyValues(rows, seen, width, ahead, sums[0], /*resume=*/false);
        } else {
          for (size_t r = rows.begin; r < rows.end; ++r)
            SumSeen(r, width, ahead, sums[r - rows.begin]);
        }
        for (size_t r = rows.begin; r < rows.end; ++r)
          take(r, col, LoadChunk(sums[r - rows.begin]));
      });
    }
  }

 private:
  static HWY_INLINE Range WholeChunks(Range keys) {
    return {keys.begin / kChunk * kChunk, RoundUp(keys.end, kChunk)};
  }

  static HWY_INLINE Range Hull(Range a, Range b) {
    if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
    return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
  }

  // Only the first tile fetches.
  HWY_INLINE void Multiply(Range rows, Strided<const float> x, const float* panel, size_t depth,
                           RowsAhead& ahead, Strided<float> sums, bool resume) {
    if (rows.begin == 0) return MultiplyTile(rows.size(), x, panel, depth, ahead, sums, resume);
    NothingAhead nothing;
    MultiplyTile(rows.size(), x, panel, depth, nothing, sums, resume);
  }

  // Calls visit(queries, keys that any of them may see) for each tile that has some.
  template <class Visitor>
  HWY_INLINE void ForEachTile(const Visitor& visit) const {
    for (size_t r = 0; r < count_; r += kTileRows) {
      const Range seen = seen_by_tile_[r / kTileRows];
      if (seen.size() != 0) visit(Range{r, std::min(r + kTileRows, count_)}, seen);
    }
  }

  HWY_INLINE bool FindSeen(size_t key_block) {
    any_ = {};
    for (size_t r = 0; r < count_; ++r) {
      const bool same_token = r > 0 && tokens_[r] == tokens_[r - 1];
      seen_[r] = same_token ? seen_[r - 1] : SeenInKeyBlock(call_, tokens_[r], key_block);
      Range& tile = seen_by_tile_[r / kTileRows];
      tile = r % kTileRows == 0 ? seen_[r] : Hull(tile, seen_[r]);
      any_ = Hull(any_, seen_[r]);
    }
    return any_.size() != 0;
  }

  HWY_NOINLINE void MultiplyKeys() {
    RowsAhead ahead(v_, any_.begin);
    for (size_t col = 0; col < call_.head_dim; col += kKeyDepth) {
      const Range depth{col, std::min(col + kKeyDepth, call_.head_dim)};
      if (q_col_ != col) LoadQueries(depth);
      for (size_t key = WholeChunks(any_).begin; key < any_.end; key += kChunk) {
        PackKeys(k_, key, any_, depth, ahead, panels_);
        ForEachTile([&](Range rows, Range seen) FUSENORM_LAMBDA {
          if (key >= seen.end || key + kChunk <= seen.begin) return;
          for (size_t i = 0; i < kChunk; i += kPanelCols) {
            Multiply(rows, {q_[rows.begin], kKeyDepth}, panels_ + InPanels(kKeyDepth, 0, i),
                     depth.size(), ahead, {scores_[rows.begin] + key % kKeyBlock + i, kKeyBlock},
                     /*resume=*/col > 0);
          }
        });
      }
    }
  }

  HWY_NOINLINE void Softmax(Range rows, Range computed) {
    const size_t first = computed.begin % kKeyBlock;
    for (size_t r = rows.begin; r < rows.end; ++r) {
      float* scores = scores_[r] + first;
      if (call_.soft_cap != 0) CapScores(call_.soft_cap, computed, scores);
      if (call_.mask.data != nullptr) {
        AddMask(InputElements(call_.mask, tokens_[r]), slopes_[r], call_.keys, computed, scores);
      }
      if (seen_[r].size() != computed.size()) HideOutside(seen_[r], computed, scores);
      softmaxes_.peak[r] = PeakOf(scores, computed.size());
    }
    for (size_t r = rows.begin; r < rows.end; ++r) {
      softmaxes_.total[r] = Weigh(softmaxes_.peak[r], scores_[r] + first, computed.size());
      if (HWY_LIKELY(call_.peak_weight == 1)) continue;
      softmaxes_.total[r] *= call_.peak_weight;
      for (size_t i = 0; i < computed.size(); ++i) scores_[r][first + i] *= call_.peak_weight;
    }
  }

  HWY_NOINLINE void LoadQueries(Range depth) {
    const Floats scale = hn::Set(df, call_.scale);
    for (size_t r = 0; r < count_; ++r) {
      const InputElements q(q_rows_[r], call_.q.type);
      ForEachChunk(depth.size(), [&](size_t i, size_t n) FUSENORM_LAMBDA {
        const Chunk chunk = q.Load(depth.begin + i, n);
        StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(chunk.v[k], scale); }),
                   q_[r] + i);
      });
    }
    q_col_ = depth.begin;
  }

  HWY_INLINE void MultiplyValues(Range rows, Range keys, size_t width, RowsAhead& ahead,
                                 float* sums, bool resume) {
    const size_t first = keys.begin % kKeyBlock;
    for (size_t i = 0; i < width; i += kPanelCols) {
      Multiply(rows, {scores_[rows.begin] + first, kKeyBlock},
               panels_ + InPanels(kKeyBlock, first, i), keys.size(), ahead, {sums + i, kChunk},
               resume);
    }
  }

  // A key at a time, since a weight of 0 does not hide a value that is not finite.
  HWY_NOINLINE void SumSeen(size_t r, size_t width, RowsAhead& ahead, float* sums) {
    const InputElements mask(call_.mask, tokens_[r]);
    for (size_t key = seen_[r].begin; key < seen_[r].end; ++key) {
      if (mask.present() && mask.Value(key) == kHidden) continue;
      MultiplyValues({r, r + 1}, {key, key + 1}, width, ahead, sums, /*resume=*/true);
    }
  }

  HWY_ALIGN float q_[kMostQueries][kKeyDepth];
  HWY_ALIGN float scores_[kMostQueries][kKeyBlock];
  HWY_ALIGN float panels_[kKeyBlock * kChunk];
  Softmaxes softmaxes_;
  const AttentionCall& call_;
  HeadRows k_;
  HeadRows v_;
  size_t count_;
  size_t q_col_ = SIZE_MAX;  // Where the columns in q_, which are scaled, start.
  size_t tokens_[kMostQueries];
  float slopes_[kMostQueries];
  const void* q_rows_[kMostQueries];
  Range seen_[kMostQueries];
  Range seen_by_tile_[kMostQueries / kTileRows];
  Range any_{};
};

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_KEY_BLOCK_INL_H_
