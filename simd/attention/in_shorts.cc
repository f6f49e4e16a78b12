// The method for many queries: both products in 16-bit integers, as docs/numerics.md describes.
//
// Queries lie along the lanes, in groups. So a softmax needs no sum across lanes, and one rounding
// of a key block serves several groups. All that is decided for a group depends on that group
// alone.

#include <algorithm>
#include <cmath>
#include <new>

#include "simd/attention/results-inl.h"

#if !FUSENORM_SCALAR
#include "simd/attention/key_block-inl.h"
#include "simd/attention/short_softmax-inl.h"
#include "simd/dispatch/caches.h"
#endif

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR
const AttentionMethod* InShorts(const AttentionCall& /*call*/) { return nullptr; }
size_t WorkspaceBytes(const AttentionCall& /*call*/) { return 0; }
#else
namespace {

static_assert(kGroupQueries == kMostQueries && kShortUnit == kStripKeys);
constexpr size_t kWidest = 1024;
// Of |scale| |q| |k|, which a score's error is in proportion to.
constexpr float kLongestReach = 128;

struct Group {
  RunningSoftmaxes running;
  HWY_ALIGN float units[kGroupQueries];  // With the scale.
  Range queries;
  float reach;      // The longest query times the scale.
  uint32_t* panel;  // [depth / 2, kGroupQueries]
  float* sums;      // [width, kGroupQueries]

  size_t lanes() const { return RoundUp(queries.size(), kShortUnit); }
};

// A key block's part of the workspace, and what one group makes of it.
struct Block {
  HWY_ALIGN float key_units[kKeyBlock];
  HWY_ALIGN float key_lengths[kKeyBlock];
  HWY_ALIGN float largest_values[kKeyBlock];
  HWY_ALIGN float faint_values[kKeyBlock];

  HWY_ALIGN float seen[kKeyBlock];  // kHidden for a key that none of the group sees.
  HWY_ALIGN float addends[kKeyBlock][kGroupQueries];
  HWY_ALIGN uint32_t weights[kKeyBlock / 2][kGroupQueries];
  HWY_ALIGN float sum_units[kGroupQueries];
  Softmaxes softmaxes;
};

// In words, each of which is a multiple of a cache line.
struct Layout {
  explicit Layout(const AttentionCall& call)
      : depth(RoundUp(call.head_dim, kChunk)), width(RoundUp(call.value_dim, kChunk)) {
    // The groups stay in the second level, beside a key block.
    groups = std::clamp<size_t>(CpuCaches().second / 2 / sizeof(float) / group(), 1, 8);
    groups = std::min(groups, DivCeil(call.queries_of_head(), kGroupQueries));
  }

  static constexpr size_t kHeads = DivCeil(sizeof(Group), kCacheLineBytes) * 16,
                          kBlock = DivCeil(sizeof(Block), kCacheLineBytes) * 16;
  size_t group() const { return kHeads + (depth / 2 + width) * kGroupQueries; }
  size_t keys() const { return kKeyBlock * depth / 2; }
  size_t values() const { return kKeyBlock * width / 2; }
  size_t products() const { return std::max(kKeyBlock, width) * kGroupQueries; }
  size_t widened() const { return kStripKeys * std::max(depth, width); }
  size_t all() const {
    return kBlock + keys() + values() + products() + widened() + groups * group();
  }

  size_t depth, width, groups;
};

// Up to a layout's groups of one KV head.
class ShortAttention {
 public:
  HWY_INLINE ShortAttention(const AttentionCall& call, size_t kv_head, Range queries,
                            std::byte* workspace)
      : call_(call),
        layout_(call),
        kv_head_(kv_head),
        k_(KeysOf(call, kv_head)),
        v_(ValuesOf(call, kv_head)),
        groups_(DivCeil(queries.size(), kGroupQueries)),
        block_(*new (workspace) Block),
        keys_(reinterpret_cast<uint32_t*>(workspace) + Layout::kBlock),
        values_(keys_ + layout_.keys()),
        products_(reinterpret_cast<int32_t*>(values_ + layout_.values())),
        widened_(reinterpret_cast<float*>(products_ + layout_.products())),
        first_group_(reinterpret_cast<uint32_t*>(widened_ + layout_.widened())) {
    for (size_t g = 0; g < groups_; ++g) {
      const size_t first = queries.begin + g * kGroupQueries;
      StartGroup(first_group_ + g * layout_.group(),
                 {first, std::min(first + kGroupQueries, queries.end)});
    }
  }

  // Merges the key blocks into each group's sums or, `in_part`, writes their states.
  HWY_NOINLINE void Attend(Range key_blocks, bool in_part) {
    for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
      bool rounded = false;
      for (size_t g = 0; g < groups_; ++g) {
        Group& group = GroupAt(g);
        const Seen seen = FindSeen(group, key_block);
        block_.softmaxes.Clear();
        bool whole_numbers = false;
        if (seen.keys.size() != 0) {
          if (!std::exchange(rounded, true)) Round(key_block);
          if (key_block + 1 < key_blocks.end) FetchShare(key_block + 1, g);
          whole_numbers = Suits(group, seen);
          whole_numbers ? SumInShorts(group, seen) : SumInFloats(group, key_block);
        }
        if (in_part) {
          StoreStates(group, call_.StatesOf(key_block, kv_head_, group.queries.begin),
                      seen.keys.size() != 0, whole_numbers);
        } else if (seen.keys.size() != 0) {
          whole_numbers ? Merge<true>(group) : Merge<false>(group);
        }
      }
    }
  }

  HWY_NOINLINE void Write() {
    const size_t width = layout_.width, most = kResultFloats / width;
    for (size_t g = 0; g < groups_; ++g) {
      const Group& group = GroupAt(g);
      auto* rows = reinterpret_cast<float*>(products_);
      Transpose({group.sums, kGroupQueries}, width, group.lanes(), {rows, width});
      for (size_t r = 0; r < group.queries.size(); r += most) {
        const Range queries{group.queries.begin + r,
                            std::min(group.queries.begin + r + most, group.queries.end)};
        AttendAgain(call_, kv_head_, queries.begin,
                    WriteResults(call_, kv_head_, queries, {0, call_.value_dim},
                                 group.running.totals() + r, rows + r * width));
      }
    }
  }

 private:
  struct Seen {
    Range keys;  // Whole strips of the key block.
    bool alike;  // No score gains anything, or else block_ has the addends.
  };

  HWY_INLINE Group& GroupAt(size_t g) const {
    return *std::launder(reinterpret_cast<Group*>(first_group_ + g * layout_.group()));
  }

  // Both counts are multiples of four.
  static HWY_INLINE void Transpose(Strided<const float> from, size_t rows, size_t cols,
                                   Strided<float> to) {
    const hn::Full128<uint32_t> d;
    for (size_t r = 0; r < rows; r += 4) {
      for (size_t c = 0; c < cols; c += 4) {
        hn::Vec<decltype(d)> fours[4];
        FUSENORM_UNROLL
        for (size_t i = 0; i < 4; ++i)
          fours[i] = hn::LoadU(d, reinterpret_cast<const uint32_t*>(from[r + i] + c));
        TransposeFours(fours);
        FUSENORM_UNROLL
        for (size_t i = 0; i < 4; ++i)
          hn::StoreU(fours[i], d, reinterpret_cast<uint32_t*>(to[c + i] + r));
      }
    }
  }

  HWY_NOINLINE void StartGroup(uint32_t* memory, Range queries) {
    const size_t depth = layout_.depth;
    uint32_t* panel = memory + Layout::kHeads;
    auto* sums = reinterpret_cast<float*>(panel + depth / 2 * kGroupQueries);
    Group& group = *new (memory) Group{{call_, kv_head_, queries}, {}, queries, 0, panel, sums};
    std::fill_n(sums, layout_.width * kGroupQueries, 0.0f);
    for (size_t first = 0; first < queries.size(); first += kStripKeys) {
      for (size_t r = 0; r < kStripKeys; ++r) {
        const InputElements query =
            QueryOf(call_, kv_head_, std::min(queries.begin + first + r, queries.end - 1));
        ForEachChunk(call_.head_dim, [&](size_t i, size_t n) FUSENORM_LAMBDA {
          StoreChunk(query.Load(i, n), widened_ + r * depth + i);
        });
      }
      HWY_ALIGN float lengths[kStripKeys];
      WidenedRows({widened_, depth})
          .RoundToLength(std::copysign(1.0f, call_.scale), keys_, group.units + first, lengths);
      Transpose({reinterpret_cast<float*>(keys_), depth / 2}, kStripKeys, depth / 2,
                {reinterpret_cast<float*>(panel) + first, kGroupQueries});
      for (const float length : lengths)
        group.reach = std::max(group.reach, length * std::abs(call_.scale));
    }
    for (float& unit : group.units) unit *= std::abs(call_.scale);
  }

  HWY_NOINLINE Seen FindSeen(const Group& group, size_t key_block) {
    const size_t heads = call_.group(), first_token = group.queries.begin / heads;
    const size_t tokens = DivCeil(group.queries.end, heads) - first_token;
    // There is room for a row of each token, and then for one of each query.
    const Strided<float> of_tokens{reinterpret_cast<float*>(products_), kKeyBlock};
    Sight sights[kGroupQueries];
    for (size_t t = 0; t < tokens; ++t)
      sights[t] = SightOf(call_, first_token + t, key_block, of_tokens[t]);
    if (std::equal(sights + 1, sights + tokens, sights) && sights[0] != Sight::kOther) {
      return {{0, sights[0] == Sight::kAllAlike ? kKeyBlock : 0}, true};
    }
    std::fill_n(block_.seen, kKeyBlock, kHidden);
    const Floats hidden = hn::Set(df, kHidden);
    for (size_t t = 0; t < tokens; ++t) {
      if (sights[t] != Sight::kOther)
        std::fill_n(of_tokens[t], kKeyBlock, sights[t] == Sight::kNothing ? kHidden : 0);
      for (size_t i = 0; i < kKeyBlock; i += kLanes) {
        hn::Store(hn::IfThenElseZero(hn::Eq(hn::Load(df, of_tokens[t] + i), hidden),
                                     hn::Load(df, block_.seen + i)),
                  df, block_.seen + i);
      }
    }
    Range keys{0, kKeyBlock};
    while (block_.seen[keys.begin] == kHidden) ++keys.begin;
    while (block_.seen[keys.end - 1] == kHidden) --keys.end;
    keys = {keys.begin / kStripKeys * kStripKeys, RoundUp(keys.end, kStripKeys)};
    for (size_t r = group.lanes(); r-- > 0;) {
      const size_t query = std::min(group.queries.begin + r, group.queries.end - 1);
      const Floats slope = hn::Set(df, call_.SlopeOf(kv_head_ * heads + query % heads));
      const float* row = of_tokens[query / heads - first_token];
      for (size_t i = keys.begin; i < keys.end; i += kLanes) {
        const Floats addend = hn::Load(df, row + i);
        hn::Store(hn::IfThenElse(hn::Eq(addend, hidden), hidden, hn::Mul(addend, slope)), df,
                  of_tokens[r] + i);
      }
    }
    Transpose({of_tokens[0] + keys.begin, kKeyBlock}, group.lanes(), keys.size(),
              {block_.addends[keys.begin], kGroupQueries});
    return {keys, false};
  }

  // The keys of a block that the groups' tokens could see without the mask.
  HWY_INLINE Range KeysToRound(size_t key_block) const {
    const size_t base = key_block * kKeyBlock, heads = call_.group();
    const size_t begin =
        call_.SeenBy(GroupAt(0).queries.begin / heads).begin / kStripKeys * kStripKeys;
    const size_t end = call_.SeenBy((GroupAt(groups_ - 1).queries.end - 1) / heads).end;
    return {std::clamp(begin, base, base + kKeyBlock), std::clamp(end, base, base + kKeyBlock)};
  }

  HWY_NOINLINE void Round(size_t key_block) {
    const Range keys = KeysToRound(key_block);
    for (size_t first = keys.begin; first < keys.end; first += kStripKeys) {
      const Range strip{first, std::min(first + kStripKeys, keys.end)};
      const auto widen = [&](const HeadRows& rows, size_t cols) FUSENORM_LAMBDA {
        const Strided<float> to{widened_, RoundUp(cols, kChunk)};
        WidenRows(rows, strip, {0, cols}, to);
        std::fill(to[strip.size()], to[kStripKeys], 0.0f);
        return WidenedRows(to);
      };
      const size_t at = first % kKeyBlock;
      widen(k_, call_.head_dim)
          .RoundToLength(1, keys_ + at * layout_.depth / 2, block_.key_units + at,
                         block_.key_lengths + at);
      widen(v_, call_.value_dim)
          .RoundToLargest(values_ + at / 2 * kShortUnit, kValuesStride, block_.largest_values + at,
                          block_.faint_values + at);
    }
  }

  HWY_INLINE void FetchShare(size_t key_block, size_t g) const {
    const Range keys = KeysToRound(key_block);
    for (size_t key = keys.begin + keys.size() * g / groups_,
                end = keys.begin + keys.size() * (g + 1) / groups_;
         key < end; ++key) {
      k_.Fetch(key), v_.Fetch(key);
    }
  }

  // Whether the error bound holds, and most of the values keep their first digits.
  HWY_INLINE bool Suits(const Group& group, const Seen& seen) const {
    Floats longest = hn::Zero(df), excess = hn::Zero(df);
    const Floats allowed = hn::Set(df, static_cast<float>(call_.value_dim) / 2);
    for (size_t i = seen.keys.begin; i < seen.keys.end; i += kLanes) {
      const auto counts =
          hn::Eq(seen.alike ? hn::Zero(df) : hn::Load(df, block_.seen + i), hn::Zero(df));
      longest = hn::Max(longest, hn::IfThenElseZero(counts, hn::Load(df, block_.key_lengths + i)));
      excess = hn::Add(
          excess,
          hn::IfThenElseZero(counts, hn::Sub(hn::Load(df, block_.faint_values + i), allowed)));
    }
    return group.reach * hn::GetLane(hn::MaxOfLanes(df, longest)) <= kLongestReach &&
           SumOfHalves(excess) <= 0;
  }

  // Each of these two leaves the group's softmaxes in block_, and its sums in products_.

  HWY_NOINLINE void SumInShorts(const Group& group, const Seen& seen) {
    const auto [first, end] = seen.keys;
    const size_t words = layout_.depth / 2, lanes = group.lanes();
    kernels_.multiply(
        {keys_ + first * words, end - first, words, group.panel, words, lanes, products_});
    for (size_t r = 0; r < lanes; r += kLanes) {
      const LaneScores scores{products_ + r,
                              end - first,
                              block_.key_units + first,
                              hn::Load(df, group.units + r),
                              seen.alike ? nullptr : block_.addends[first] + r,
                              call_.soft_cap};
      const LaneSoftmaxes found =
          WeighLanes(scores, block_.largest_values + first, block_.weights[0] + r);
      hn::Store(found.peak, df, block_.softmaxes.peak + r);
      hn::Store(found.total, df, block_.softmaxes.total + r);
      hn::Store(found.unit, df, block_.sum_units + r);
    }
    kernels_.multiply_transposed({values_ + first / 2 * kShortUnit,
                                  RoundUp(call_.value_dim, kShortUnit), kValuesStride,
                                  block_.weights[0], (end - first) / 2, lanes, products_});
  }

  HWY_NOINLINE void SumInFloats(const Group& group, size_t key_block) {
    KeyBlockAttention attention(call_, kv_head_, group.queries);
    auto* sums = reinterpret_cast<float*>(products_);
    std::fill_n(sums, layout_.width * kGroupQueries, 0.0f);
    if (!attention.Start(key_block)) return;
    block_.softmaxes = attention.softmaxes();
    attention.SumValues({0, call_.value_dim},
                        [&](size_t r, size_t col, const Chunk& chunk) FUSENORM_LAMBDA {
                          float row[kChunk];
                          StoreChunk(chunk, row);
                          for (size_t i = 0; i < kChunk; ++i)
                            sums[(col + i) * kGroupQueries + r] = row[i];
                        });
  }

  template <bool kWholeNumbers>
  static HWY_INLINE Floats SumAt(const int32_t* products, Floats unit) {
    const Ints bits = hn::Load(di, products);
    return kWholeNumbers ? hn::Mul(hn::ConvertTo(df, bits), unit) : hn::BitCast(df, bits);
  }

  template <bool kWholeNumbers>
  HWY_NOINLINE void Merge(Group& group) {
    group.running.Merge(block_.softmaxes);
    const size_t end = RoundUp(call_.value_dim, 4) * kGroupQueries;
    const int32_t* products = products_;
    float* sums = group.sums;
    for (size_t r = 0; r < group.queries.size(); r += kLanes) {
      const RunningSoftmaxes::Shares shares = group.running.SharesFrom(r);
      const Floats unit = hn::Load(df, block_.sum_units + r);
      for (size_t first = r; first < end; first += 4 * kGroupQueries) {
        FUSENORM_UNROLL
        for (size_t i = 0; i < 4; ++i) {
          const size_t at = first + i * kGroupQueries;
          hn::Store(
              shares.Merged(hn::Load(df, sums + at), SumAt<kWholeNumbers>(products + at, unit)), df,
              sums + at);
        }
      }
    }
  }

  HWY_NOINLINE void StoreStates(const Group& group, const States& states, bool seen,
                                bool whole_numbers) {
    block_.softmaxes.StoreTo(states, group.queries.size());
    if (!seen) return;
    const size_t dim = call_.value_dim, count = group.queries.size();
    auto* sums = reinterpret_cast<float*>(products_);
    for (size_t r = 0; whole_numbers && r < count; r += kLanes) {
      const Floats unit = hn::Load(df, block_.sum_units + r);
      for (size_t at = r; at < dim * kGroupQueries; at += kGroupQueries)
        hn::Store(SumAt<true>(products_ + at, unit), df, sums + at);
    }
    const size_t whole_cols = dim / 4 * 4, whole_rows = count / 4 * 4;
    Transpose({sums, kGroupQueries}, whole_cols, whole_rows, {states.sums, dim});
    for (size_t r = 0; r < count; ++r) {
      for (size_t col = r < whole_rows ? whole_cols : 0; col < dim; ++col)
        states.sums[r * dim + col] = sums[col * kGroupQueries + r];
    }
  }

  static constexpr size_t kValuesStride = kKeyBlock / 2 * kShortUnit;

  const ShortKernels& kernels_ = ActiveShortKernels();
  const AttentionCall& call_;
  const Layout layout_;
  const size_t kv_head_;
  const HeadRows k_, v_;
  const size_t groups_;
  Block& block_;
  uint32_t* const keys_;     // [kKeyBlock, depth / 2]
  uint32_t* const values_;   // [width / kShortUnit, kKeyBlock / 2, kShortUnit]
  int32_t* const products_;  // [keys or columns, kGroupQueries], which may hold floats.
  float* const widened_;     // A strip.
  uint32_t* const first_group_;
};

size_t MostQueries(const AttentionCall& call) { return Layout(call).groups * kGroupQueries; }

void Attend(const AttentionCall& call, size_t kv_head, Range all, std::byte* workspace) {
  for (size_t first = all.begin, most = MostQueries(call); first < all.end; first += most) {
    const Range queries{first, std::min(first + most, all.end)};
    ShortAttention attention(call, kv_head, queries, workspace);
    attention.Attend(call.KeyBlocksOf({first / call.group(), DivCeil(queries.end, call.group())}),
                     /*in_part=*/false);
    attention.Write();
  }
}

void AttendInPart(const AttentionCall& call, Range kv_heads, Range key_blocks,
                  std::byte* workspace) {
  const size_t all = call.queries_of_head(), most = MostQueries(call);
  for (size_t kv_head = kv_heads.begin; kv_head < kv_heads.end; ++kv_head) {
    for (size_t first = 0; first < all; first += most) {
      ShortAttention(call, kv_head, {first, std::min(first + most, all)}, workspace)
          .Attend(key_blocks, /*in_part=*/true);
    }
  }
}

constexpr AttentionMethod kMethod = {kGroupQueries, MostQueries, Attend, AttendInPart};

}  // namespace

const AttentionMethod* InShorts(const AttentionCall& call) {
  const bool pays = ActiveShortKernels().multiply != nullptr &&
                    call.queries_of_head() >= kLeastQueriesInShorts && call.keys >= kKeyBlock;
  return pays && std::max(call.head_dim, call.value_dim) <= kWidest ? &kMethod : nullptr;
}

size_t WorkspaceBytes(const AttentionCall& call) { return Layout(call).all() * sizeof(float); }
#endif

FUSENORM_END_TARGET
