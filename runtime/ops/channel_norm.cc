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

// This bounds the scratch memory, at 1 MiB, and the threads that one set can use.
constexpr size_t kMaxPieces = 64;

class ChannelNorm {
 public:
  explicit ChannelNorm(const simd::ChannelCall& call)
      : call_(call), sets_per_sample_(call.channels / call.set_channels) {
    const bool last = call.layout == FUSENORM_CHANNELS_LAST;
    kernels_ = last ? simd::ActiveChannelKernels().last : simd::ActiveChannelKernels().first;
    range_sets_ = last ? std::min(sets_per_sample_, simd::kMaxSets) : 1;
    ranges_per_sample_ = (sets_per_sample_ + range_sets_ - 1) / range_sets_;
    length_ = call.set_samples * call.spatial * (last ? 1 : call.set_channels);
    grain_ = last ? 1024 : 4 * simd::kStatBlock;
    pieces_ = std::clamp<size_t>(length_ / grain_, 1, kMaxPieces);
  }

  void Run(Pool* pool) const {
    const size_t set_ranges = call_.batch / call_.set_samples * ranges_per_sample_;
    const size_t nanos = call_.batch * call_.channels * call_.spatial / (call_.silu ? 2 : 7);
    const size_t threads = pool == nullptr ? 1 : pool->threads;
    // Whole set ranges are better when they share out evenly: each is still in cache for its second
    // loop.
    if (set_ranges % threads == 0 || set_ranges >= 4 * threads || pieces_ == 1) {
      return ForEachRange(pool, set_ranges, nanos, [this](Range range) {
        for (size_t i = range.begin; i < range.end; ++i) RunWhole(i);
      });
    }
    std::vector<Moments> scratch(pieces_ * range_sets_);
    for (size_t i = 0; i < set_ranges; ++i)
      RunInPieces(i, pool, nanos / set_ranges, scratch.data());
  }

 private:
  SetRange SetRangeAt(size_t index) const {
    const size_t set = index % ranges_per_sample_ * range_sets_;
    return {index / ranges_per_sample_, set * call_.set_channels,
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
    const size_t step = call_.stream ? kMaxPieces / 8 : kMaxPieces;
    for (size_t end = pieces.end, begin = 0; end > pieces.begin; end = begin) {
      begin = end - std::min(step, end - pieces.begin);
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

  void RunInPieces(size_t index, Pool* pool, size_t nanos, Moments* moments) const {
    const SetRange set_range = SetRangeAt(index);
    const size_t measured = HasRunningStatistics() ? 0 : pieces_;
    ForEachRange(pool, measured, nanos / 2, [&](Range range) {
      for (size_t i = range.begin; i < range.end; ++i)
        Measure(set_range, i, moments + i * set_range.sets);
    });
    {
      const DefaultFloatMode mode;
      if (HasRunningStatistics()) ReadRunningStatistics(set_range, moments);
      for (size_t i = 1; i < measured; ++i)
        MergeInto(moments, moments + i * set_range.sets, set_range.sets);
      Report(set_range, moments);
    }
    ForEachRange(pool, pieces_, nanos / 2, [&](Range range) { Apply(set_range, range, moments); });
  }

  const simd::ChannelCall& call_;
  const size_t sets_per_sample_;
  simd::ChannelKernels::Layout kernels_;
  size_t range_sets_;
  size_t ranges_per_sample_;
  size_t length_;  // Of a set, in the kernel's units.
  size_t grain_;   // Pieces start at multiples of this.
  size_t pieces_;
};

}  // namespace

void RunChannelNorm(const fusenorm_channel_args& args, Pool* pool) {
  simd::ChannelCall call{args};
  if (const DefaultFloatMode mode; !ResolveChannelCall(call)) return;
  RunResolvedChannelNorm(call, pool);
}

void RunResolvedChannelNorm(const simd::ChannelCall& call, Pool* pool) {
  ChannelNorm(call).Run(pool);
}

}  // namespace fusenorm
