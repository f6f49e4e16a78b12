// A set is cut into pieces at points that its own size fixes, and the pieces' moments are merged in
// order. So the bits are the same whether threads share out the set ranges or the pieces of each.

#include "runtime/ops/channel_norm.h"

#include <algorithm>
#include <vector>

#include "runtime/ops/channel_checks.h"
#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::Moments;
using simd::SetRange;

constexpr size_t kMaxPieces = 64;
// The scratch memory holds this many, in 1 MiB.
constexpr size_t kScratchMoments = kMaxPieces * simd::kMaxSets;
// Channels last: the fewest columns that are worth a task's reading down the rows.
constexpr size_t kMinColumns = simd::kChunk;

class ChannelNorm {
 public:
  ChannelNorm(const simd::ChannelCall& call, Pool* pool)
      : call_(call),
        pool_(pool),
        last_(call.layout == FUSENORM_CHANNELS_LAST),
        kernels_(last_ ? simd::ActiveChannelKernels().last : simd::ActiveChannelKernels().first),
        sets_per_sample_(call.channels / call.set_channels),
        length_(call.set_samples * call.spatial * (last_ ? 1 : call.set_channels)),
        grain_(last_ ? 1024 : 4 * simd::kStatBlock),
        pieces_(std::clamp<size_t>(length_ / grain_, 1, kMaxPieces)),
        nanos_(call.batch * call.channels * call.spatial / (call.silu ? 2 : 7)),
        threads_(ThreadsFor(pool, nanos_)) {
    // The widest set ranges that give each thread a piece, since wide ones read memory best.
    const size_t unit = last_ ? std::max<size_t>(1, kMinColumns / call.set_channels) : 1;
    range_sets_ = last_ ? std::min(sets_per_sample_, simd::kMaxSets) : 1;
    if (SetRanges() * pieces_ < threads_ && range_sets_ > unit) {
      const size_t per_sample = DivCeil(threads_, Samples() * pieces_);
      range_sets_ = std::max(unit, sets_per_sample_ / per_sample / unit * unit);
    }
  }

  void Run() const {
    const size_t set_ranges = SetRanges();
    const bool by_columns = last_ && call_.set_channels > kMinColumns && range_sets_ == 1 &&
                            set_ranges * pieces_ < std::min(threads_, kMaxPieces);
    if (by_columns) return RunByColumns();
    // Whole set ranges are better when they share out evenly: each is still in cache for its second
    // loop.
    if (set_ranges % threads_ == 0 || set_ranges >= 4 * threads_ || pieces_ == 1) {
      return ForEachRange(pool_, set_ranges, nanos_, [this](Range range) {
        for (size_t i = range.begin; i < range.end; ++i) RunWhole(i);
      });
    }
    const size_t wave = std::min(set_ranges, kScratchMoments / (pieces_ * range_sets_));
    std::vector<Moments> scratch(wave * pieces_ * range_sets_);
    for (size_t first = 0; first < set_ranges; first += wave) {
      RunInPieces({first, std::min(first + wave, set_ranges)}, scratch.data());
    }
  }

 private:
  size_t Samples() const { return call_.batch / call_.set_samples; }
  size_t RangesPerSample() const { return DivCeil(sets_per_sample_, range_sets_); }
  size_t SetRanges() const { return Samples() * RangesPerSample(); }

  SetRange SetRangeAt(size_t index) const {
    const size_t set = index % RangesPerSample() * range_sets_;
    return {index / RangesPerSample(), set * call_.set_channels,
            std::min(range_sets_, sets_per_sample_ - set)};
  }

  size_t PieceStart(size_t piece) const {
    if (piece == pieces_) return length_;
    return piece == 0 ? 0 : ShardOf(length_ / grain_, piece, pieces_).begin * grain_;
  }

  void Measure(SetRange set_range, size_t piece, Moments* moments) const {
    kernels_.measure(call_, set_range, PieceStart(piece), PieceStart(piece + 1), moments);
  }

  // Past the cache it goes from the end, since that is what the cache still holds.
  void Apply(SetRange set_range, Range pieces, const Moments* moments) const {
    const size_t at_once = call_.stream ? kMaxPieces / 8 : kMaxPieces;
    for (size_t end = pieces.end, begin = 0; end > pieces.begin; end = begin) {
      begin = end - std::min(at_once, end - pieces.begin);
      kernels_.apply(call_, set_range, PieceStart(begin), PieceStart(end), moments);
    }
  }

  static void MergeInto(Moments* into, const Moments* from, size_t sets) {
    for (size_t set = 0; set < sets; ++set) into[set] = Merge(into[set], from[set]);
  }

  bool HasRunningStatistics() const { return call_.running_mean.data != nullptr; }

  void ReadRunningStatistics(SetRange set_range, Moments* moments) const {
    const fusenorm_input& mean = call_.running_mean;
    const fusenorm_input& variance = call_.running_variance;
    for (size_t set = 0; set < set_range.sets; ++set) {
      moments[set] = {1, ValueAt(mean.data, mean.type, set_range.channel + set), 0,
                      ValueAt(variance.data, variance.type, set_range.channel + set)};
    }
  }

  void Report(SetRange set_range, const Moments* moments) const {
    size_t index = set_range.sample * sets_per_sample_ + set_range.channel / call_.set_channels;
    for (const Moments* set = moments; set != moments + set_range.sets; ++set, ++index) {
      if (call_.mean != nullptr) call_.mean[index] = set->ReportedMean();
      if (call_.variance != nullptr)
        call_.variance[index] = static_cast<float>(set->m2 / set->count);
    }
  }

  void RunWhole(size_t index) const {
    const SetRange set_range = SetRangeAt(index);
    Moments moments[simd::kMaxSets];
    if (HasRunningStatistics()) {
      ReadRunningStatistics(set_range, moments);
    } else {
      Measure(set_range, 0, moments);
      for (size_t piece = 1; piece < pieces_; ++piece) {
        Moments more[simd::kMaxSets];
        Measure(set_range, piece, more);
        MergeInto(moments, more, set_range.sets);
      }
    }
    Report(set_range, moments);
    Apply(set_range, {0, pieces_}, moments);
  }

  // Leaves the set range's moments in place of those of its first piece.
  void MergePieces(SetRange set_range, Moments* moments) const {
    if (HasRunningStatistics()) {
      ReadRunningStatistics(set_range, moments);
    } else {
      for (size_t i = 1; i < pieces_; ++i)
        MergeInto(moments, moments + i * range_sets_, set_range.sets);
    }
    Report(set_range, moments);
  }

  // Threads share the pieces of these set ranges. `scratch` is [set ranges, pieces, range_sets_].
  void RunInPieces(Range set_ranges, Moments* scratch) const {
    const size_t count = set_ranges.size();
    const size_t nanos = nanos_ / SetRanges() * count;
    const auto moments_of = [&](size_t i, size_t piece) {
      return scratch + (i * pieces_ + piece) * range_sets_;
    };
    if (!HasRunningStatistics()) {
      ForEachRowPart(pool_, count, pieces_, nanos, [&](size_t i, Range pieces) {
        for (size_t piece = pieces.begin; piece < pieces.end; ++piece) {
          Measure(SetRangeAt(set_ranges.begin + i), piece, moments_of(i, piece));
        }
      });
    }
    {
      const DefaultFloatMode mode;
      for (size_t i = 0; i < count; ++i)
        MergePieces(SetRangeAt(set_ranges.begin + i), moments_of(i, 0));
    }
    ForEachRowPart(pool_, count, pieces_, nanos, [&](size_t i, Range pieces) {
      Apply(SetRangeAt(set_ranges.begin + i), pieces, moments_of(i, 0));
    });
  }

  // For a few wide groups, channels last, whose pieces are then one stat block each. Threads share
  // the columns of each piece, and those are merged in order, as the kernel would merge them.
  void RunByColumns() const {
    const size_t slices = DivCeil(call_.set_channels, kMinColumns);  // Of a set.
    const size_t pieces = SetRanges() * pieces_;                     // Of all sets.
    simd::ChannelCall by_column = call_;
    by_column.set_channels = 1;
    const auto columns_of = [&](size_t piece, size_t slice) {
      const SetRange set = SetRangeAt(piece / pieces_);
      const size_t first = slice * kMinColumns;
      return SetRange{set.sample, set.channel + first,
                      std::min(kMinColumns, call_.set_channels - first)};
    };
    const auto start = [&](size_t piece) { return PieceStart(piece % pieces_); };
    const auto end = [&](size_t piece) { return PieceStart(piece % pieces_ + 1); };

    const size_t total = pieces * slices;
    const size_t wave = std::min(total, kScratchMoments / kMinColumns);
    std::vector<Moments> scratch(wave * kMinColumns);
    Moments moments[kMaxPieces] = {};
    for (size_t first = 0; first < total; first += wave) {
      const size_t count = std::min(wave, total - first);
      ForEachRange(pool_, count, nanos_ / total * count, [&](Range range) {
        for (size_t i = first + range.begin; i < first + range.end; ++i) {
          kernels_.measure(by_column, columns_of(i / slices, i % slices), start(i / slices),
                           end(i / slices), &scratch[(i - first) * kMinColumns]);
        }
      });
      const DefaultFloatMode mode;
      for (size_t i = first; i < first + count; ++i) {
        const Moments* column = &scratch[(i - first) * kMinColumns];
        const size_t columns = columns_of(i / slices, i % slices).sets;
        for (size_t c = 0; c < columns; ++c) MergeInto(&moments[i / slices], column + c, 1);
      }
    }
    {
      const DefaultFloatMode mode;
      for (size_t set = 0; set < SetRanges(); ++set)
        MergePieces(SetRangeAt(set), moments + set * pieces_);
    }
    ForEachRowPart(pool_, pieces, slices, nanos_, [&](size_t piece, Range own) {
      simd::ChannelCall narrower = call_;
      narrower.set_channels =
          std::min(own.end * kMinColumns, call_.set_channels) - own.begin * kMinColumns;
      SetRange columns = columns_of(piece, own.begin);
      columns.sets = 1;
      kernels_.apply(narrower, columns, start(piece), end(piece),
                     moments + piece / pieces_ * pieces_);
    });
  }

  const simd::ChannelCall& call_;
  Pool* const pool_;
  const bool last_;
  const simd::ChannelKernels::Layout kernels_;
  const size_t sets_per_sample_;
  const size_t length_;  // Of a set, in the kernel's units.
  const size_t grain_;   // Pieces start at multiples of this.
  const size_t pieces_;
  const size_t nanos_;
  const size_t threads_;
  size_t range_sets_;
};

}  // namespace

void RunChannelNorm(const fusenorm_channel_args& args, Pool* pool) {
  simd::ChannelCall call{args};
  if (const DefaultFloatMode mode; !ResolveChannelCall(call)) return;
  RunResolvedChannelNorm(call, pool);
}

void RunResolvedChannelNorm(const simd::ChannelCall& call, Pool* pool) {
  ChannelNorm(call, pool).Run();
}

}  // namespace fusenorm
