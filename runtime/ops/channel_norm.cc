// A set is cut into pieces at points that its own size fixes, and the pieces' moments are merged in
// order. So the bits are the same whether threads share out the panels or the pieces of each.

#include "runtime/ops/channel_norm.h"

#include <algorithm>
#include <vector>

#include "runtime/ops/channel_checks.h"
#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::Moments;
using simd::Panel;

// This bounds the scratch memory, at 1 MiB, and the threads that one set can use.
constexpr size_t kMaxPieces = 64;

float ValueAt(const fusenorm_input& input, size_t i) {
  return VisitFloat(input.type,
                    [&]<class T>(T) { return ToFloat(static_cast<const T*>(input.data)[i]); });
}

class ChannelNorm {
 public:
  explicit ChannelNorm(const simd::ChannelCall& call)
      : call_(call), sets_per_sample_(call.channels / call.set_channels) {
    const bool last = call.layout == FUSENORM_CHANNELS_LAST;
    kernels_ = last ? simd::ActiveChannelKernels().last : simd::ActiveChannelKernels().first;
    panel_sets_ = last ? std::min(sets_per_sample_, simd::kMaxPanelSets) : 1;
    panels_per_sample_ = (sets_per_sample_ + panel_sets_ - 1) / panel_sets_;
    length_ = call.set_samples * call.spatial * (last ? 1 : call.set_channels);
    grain_ = last ? 1024 : 4 * simd::kBlock;
    pieces_ = std::clamp<size_t>(length_ / grain_, 1, kMaxPieces);
  }

  void Run(Pool* pool) const {
    const size_t panels = call_.batch / call_.set_samples * panels_per_sample_;
    const size_t nanos = call_.batch * call_.channels * call_.spatial / (call_.silu ? 2 : 7);
    const size_t threads = pool == nullptr ? 1 : pool->threads;
    // Whole panels are better when they share out evenly: each is still in cache for its second
    // sweep.
    if (panels % threads == 0 || panels >= 4 * threads || pieces_ == 1) {
      return ForEachRange(pool, panels, nanos, [this](Range range) {
        for (size_t i = range.begin; i < range.end; ++i) RunWhole(i);
      });
    }
    std::vector<Moments> scratch(pieces_ * panel_sets_);
    for (size_t i = 0; i < panels; ++i) RunInPieces(i, pool, nanos / panels, scratch.data());
  }

 private:
  Panel PanelAt(size_t index) const {
    const size_t set = index % panels_per_sample_ * panel_sets_;
    return {index / panels_per_sample_, set * call_.set_channels,
            std::min(panel_sets_, sets_per_sample_ - set)};
  }

  size_t PieceStart(size_t piece) const {
    if (piece == pieces_) return length_;
    return piece == 0 ? 0 : ShardOf(length_ / grain_, piece, pieces_).begin * grain_;
  }

  void Measure(Panel panel, size_t piece, Moments* moments) const {
    kernels_.measure(call_, panel, PieceStart(piece), PieceStart(piece + 1), moments);
  }

  // Past the cache it goes from the end, since that is what the cache still holds.
  void Apply(Panel panel, Range pieces, const Moments* moments) const {
    const size_t step = call_.stream ? kMaxPieces / 8 : kMaxPieces;
    for (size_t end = pieces.end, begin = 0; end > pieces.begin; end = begin) {
      begin = end - std::min(step, end - pieces.begin);
      kernels_.apply(call_, panel, PieceStart(begin), PieceStart(end), moments);
    }
  }

  static void MergeInto(Moments* into, const Moments* from, size_t sets) {
    for (size_t set = 0; set < sets; ++set) into[set] = Merge(into[set], from[set]);
  }

  bool HasRunningStatistics() const { return call_.running_mean.data != nullptr; }

  void ReadRunningStatistics(Panel panel, Moments* moments) const {
    for (size_t set = 0; set < panel.sets; ++set) {
      moments[set] = {1, ValueAt(call_.running_mean, panel.channel + set), 0,
                      ValueAt(call_.running_variance, panel.channel + set)};
    }
  }

  void Report(Panel panel, const Moments* moments) const {
    size_t index = panel.sample * sets_per_sample_ + panel.channel / call_.set_channels;
    for (const Moments* set = moments; set != moments + panel.sets; ++set, ++index) {
      if (call_.mean != nullptr) call_.mean[index] = set->ReportedMean();
      if (call_.variance != nullptr)
        call_.variance[index] = static_cast<float>(set->m2 / set->count);
    }
  }

  void RunWhole(size_t index) const {
    const Panel panel = PanelAt(index);
    Moments moments[simd::kMaxPanelSets];
    if (HasRunningStatistics()) {
      ReadRunningStatistics(panel, moments);
    } else {
      Measure(panel, 0, moments);
      for (size_t piece = 1; piece < pieces_; ++piece) {
        Moments more[simd::kMaxPanelSets];
        Measure(panel, piece, more);
        MergeInto(moments, more, panel.sets);
      }
    }
    Report(panel, moments);
    Apply(panel, {0, pieces_}, moments);
  }

  void RunInPieces(size_t index, Pool* pool, size_t nanos, Moments* moments) const {
    const Panel panel = PanelAt(index);
    const size_t measured = HasRunningStatistics() ? 0 : pieces_;
    ForEachRange(pool, measured, nanos / 2, [&](Range range) {
      for (size_t i = range.begin; i < range.end; ++i) Measure(panel, i, moments + i * panel.sets);
    });
    {
      const DefaultFloatMode mode;
      if (HasRunningStatistics()) ReadRunningStatistics(panel, moments);
      for (size_t i = 1; i < measured; ++i)
        MergeInto(moments, moments + i * panel.sets, panel.sets);
      Report(panel, moments);
    }
    ForEachRange(pool, pieces_, nanos / 2, [&](Range range) { Apply(panel, range, moments); });
  }

  const simd::ChannelCall& call_;
  const size_t sets_per_sample_;
  simd::ChannelKernels::Layout kernels_;
  size_t panel_sets_;
  size_t panels_per_sample_;
  size_t length_;  // Of a set, in the kernel's units.
  size_t grain_;   // Pieces start at multiples of this.
  size_t pieces_;
};

}  // namespace

void RunChannelNorm(const fusenorm_channel_args& args, Pool* pool) {
  simd::ChannelCall call{args};
  if (const DefaultFloatMode mode; !ResolveChannelCall(call)) return;
  ChannelNorm(call).Run(pool);
}

}  // namespace fusenorm
