// Merges key blocks, in order, into some queries' results.

#ifndef FUSENORM_SIMD_ATTENTION_RESULTS_INL_H_
#define FUSENORM_SIMD_ATTENTION_RESULTS_INL_H_

#include <algorithm>

#include "simd/attention/softmax-inl.h"

FUSENORM_BEGIN_TARGET

// Some queries' softmaxes over their sinks and the key blocks so far.
class RunningSoftmaxes {
 public:
  HWY_INLINE RunningSoftmaxes(const AttentionCall& call, size_t kv_head, Range queries)
      : count_(queries.size()) {
    const InputElements sinks(call.sinks);
    for (size_t r = 0; sinks.present() && r < count_; ++r) {
      const float sink = sinks.Value(kv_head * call.group() + (queries.begin + r) % call.group());
      if (sink != kHidden) so_far_.peak[r] = sink, so_far_.total[r] = call.peak_weight;
    }
  }

  // Brings the next key block and all before it to the same peak. Merged then takes its sums.
  HWY_INLINE void Merge(const Softmaxes& next) {
    for (size_t r = 0; r < count_; r += kLanes) {
      const Floats old_peak = hn::Load(df, so_far_.peak + r);
      const Floats next_peak = hn::Load(df, next.peak + r);
      const Floats peak = hn::Max(old_peak, next_peak);
      const Floats of_old = ExpNonPositive(hn::Sub(old_peak, peak));
      const Floats of_next = ExpNonPositive(hn::Sub(next_peak, peak));
      const Floats added = hn::Mul(hn::Load(df, next.total + r), of_next);
      hn::Store(Fma(hn::Load(df, so_far_.total + r), of_old, added), df, so_far_.total + r);
      hn::Store(peak, df, so_far_.peak + r);
      hn::Store(of_old, df, of_old_ + r);
      hn::Store(of_next, df, of_next_ + r);
    }
  }

  struct Shares {
    Floats of_old, of_next;
    HWY_INLINE Floats Merged(Floats old, Floats next) const {
      return Fma(old, of_old, hn::Mul(next, of_next));
    }
  };
  HWY_INLINE Shares SharesOf(size_t r) const {
    return {hn::Set(df, of_old_[r]), hn::Set(df, of_next_[r])};
  }
  // With a query in each lane.
  HWY_INLINE Shares SharesFrom(size_t r) const {
    return {hn::Load(df, of_old_ + r), hn::Load(df, of_next_ + r)};
  }

  HWY_INLINE const float* totals() const { return so_far_.total; }

 private:
  Softmaxes so_far_;
  HWY_ALIGN float of_old_[kMostQueries];
  HWY_ALIGN float of_next_[kMostQueries];
  size_t count_;
};

// A bit for each of some queries.
using QuerySet = uint64_t;
static_assert(kMostQueries <= 64);

inline constexpr size_t kResultFloats = kMostQueries * 128;

// Divides the sums, which are rows of whole chunks and at most kResultFloats, and writes them to y.
// Returns the queries that are not finite although their totals are.
QuerySet WriteResults(const AttentionCall& call, size_t kv_head, Range queries, Range cols,
                      const float* totals, float* sums);

// Does those again by the usual method, with weights so small that no sum can overflow. It takes
// most of the stack.
void AttendAgain(const AttentionCall& call, size_t kv_head, size_t first_query, QuerySet queries);

// Some columns of some queries' results, which fit kResultFloats.
class Results {
 public:
  HWY_INLINE Results(const AttentionCall& call, size_t kv_head, Range queries, Range cols)
      : running_(call, kv_head, queries),
        call_(call),
        kv_head_(kv_head),
        queries_(queries),
        cols_(cols),
        stride_(RoundUp(cols.size(), kChunk)) {
    std::fill_n(sums_, queries.size() * stride_, 0.0f);
  }

  HWY_INLINE void Merge(const Softmaxes& next) { running_.Merge(next); }

  HWY_INLINE void Add(size_t r, size_t col, const Chunk& next) {
    float* sums = sums_ + r * stride_ + col - cols_.begin;
    const RunningSoftmaxes::Shares shares = running_.SharesOf(r);
    StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                 return shares.Merged(hn::Load(df, sums + k * kLanes), next.v[k]);
               }),
               sums);
  }

  // Both of those, for a key block.
  HWY_INLINE void Take(const States& states) {
    for (size_t r = 0; r < queries_.size(); ++r)
      next_.peak[r] = states.softmaxes[2 * r], next_.total[r] = states.softmaxes[2 * r + 1];
    Merge(next_);
    for (size_t r = 0; r < queries_.size(); ++r) {
      if (next_.total[r] == 0) continue;
      const InputElements sums(states.sums + r * call_.value_dim + cols_.begin, FUSENORM_F32);
      ForEachChunk(cols_.size(), [&](size_t i, size_t n)
                                     FUSENORM_LAMBDA { Add(r, cols_.begin + i, sums.Load(i, n)); });
    }
  }

  HWY_INLINE QuerySet Write() {
    return WriteResults(call_, kv_head_, queries_, cols_, running_.totals(), sums_);
  }

 private:
  HWY_ALIGN float sums_[kResultFloats];  // Not yet divided by the totals.
  RunningSoftmaxes running_;
  Softmaxes next_;
  const AttentionCall& call_;
  size_t kv_head_;
  Range queries_;
  Range cols_;
  size_t stride_;
};

// The members of AttentionKernels that have a source of their own.
const AttentionMethod* ForFewQueries(const AttentionCall& call);
const AttentionMethod* InShorts(const AttentionCall& call);
size_t WorkspaceBytes(const AttentionCall& call);

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_RESULTS_INL_H_
