// A token's heads share their weights and angles. So several are summed, and then each vector of
// weights and angles goes through all of them while the first-level cache holds them.

#include "simd/norm/rope.h"

#include <algorithm>

#include "simd/norm/direct/row_stats-inl.h"
#include "simd/stats/stat_block-inl.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

HWY_INLINE Floats LoadVector(const InputElements& values, size_t i) {
  return InlineVisitFloat(values.type(), [&]<class T>(T) FUSENORM_LAMBDA {
    return Widen(static_cast<const T*>(values.At(0)) + i);
  });
}

HWY_INLINE Pair Rotated(Floats a, Floats b, Floats cos, Floats sin) {
  return {Fma(a, cos, hn::Neg(hn::Mul(b, sin))), Fma(b, cos, hn::Mul(a, sin))};
}

// Consecutive heads of one token.
template <class T>
class HeadGroup {
 public:
  HWY_INLINE HeadGroup(const fusenorm_rope_args& call, size_t token, size_t first, size_t count)
      : call_(call),
        size_(call.head_dim),
        count_(count),
        x_(static_cast<const T*>(InputElements(call.x, token).At(first * size_))),
        y_(static_cast<T*>(OutputElements(call.y, token).At(first * size_))),
        weight_(call.weight),
        cos_(call.cos, token),
        sin_(call.sin, token) {}

  HWY_INLINE void Run() {
    const size_t pairs = call_.pairs, rest = size_ - 2 * pairs;
    const bool vectors = FindFactors();
    const size_t whole = vectors ? pairs - pairs % kLanes : 0;
    const size_t scaled = 2 * pairs + (vectors ? rest - rest % kLanes : 0);
    for (size_t pair = 0; pair < whole; pair += kLanes) {
#if !FUSENORM_SCALAR
      if (call_.interleaved != 0) {
        RotateNeighbours(pair);
        continue;
      }
#endif
      RotateApart(pair);
    }
    for (size_t i = 2 * pairs; i < scaled; i += kLanes) {
      const Floats weight = WeightAt(i);
      for (size_t head = 0; head < count_; ++head)
        Narrow(NormAt(head, i, weight), y_ + head * size_ + i);
    }
    if (whole != pairs || scaled != size_) FinishOneByOne(whole, scaled);
  }

 private:
  // Returns whether they all fit a float.
  HWY_INLINE bool FindFactors() {
    const double inverse = 1 / static_cast<double>(static_cast<int64_t>(size_));
    size_t done = 0;
    if (call_.no_norm == 0 && size_ >= kChunk && size_ <= kLongestStatBlock) {
      RowStats stats;
      for (size_t head = 0; head < count_; ++head) {
        const T* x = x_ + head * size_;
        stats.SetSums(head,
                      SumStatBlock<T, false, false>(PlainSource<T>{x}, x + size_ - kChunk, size_, 0,
                                                    NothingAlongside(), NothingAlongside()));
      }
      done = stats.FinishRows<false>(count_, 0, inverse, inverse, call_.eps);
      for (size_t head = 0; head < done; ++head) exact_[head] = factors_[head] = stats.factor(head);
    }
    bool fit = true;
    for (size_t head = done; head < count_; ++head) {
      exact_[head] = call_.no_norm != 0 ? 1 : RmsFactor(x_ + head * size_, size_, call_.eps);
      factors_[head] = static_cast<float>(exact_[head]);
      fit &= FitsFloat(exact_[head]);
    }
    return fit;
  }

  HWY_INLINE Floats WeightAt(size_t i) const {
    const Floats weight = weight_.present() ? LoadVector(weight_, i) : hn::Set(df, 1);
    return call_.weight_offset == 0 ? weight : hn::Add(weight, hn::Set(df, call_.weight_offset));
  }

  HWY_INLINE Floats NormAt(size_t head, size_t i, Floats weight) const {
    return hn::Mul(hn::Mul(Widen(x_ + head * size_ + i), hn::Set(df, factors_[head])), weight);
  }

  HWY_INLINE size_t FirstOf(size_t pair) const { return call_.interleaved != 0 ? 2 * pair : pair; }
  HWY_INLINE size_t SecondOf(size_t pair) const {
    return call_.interleaved != 0 ? 2 * pair + 1 : call_.pairs + pair;
  }

  // For pairs whose two values are in the same lane of two vectors.
  HWY_INLINE void RotateApart(size_t pair) const {
    const size_t a = FirstOf(pair), b = SecondOf(pair);
    const Floats cos = LoadVector(cos_, pair), sin = LoadVector(sin_, pair);
    const Pair weight = {WeightAt(a), WeightAt(b)};
    for (size_t head = 0; head < count_; ++head) {
      const Pair y = Rotated(NormAt(head, a, weight.a), NormAt(head, b, weight.b), cos, sin);
      Narrow(y.a, y_ + head * size_ + a);
      Narrow(y.b, y_ + head * size_ + b);
    }
  }

#if !FUSENORM_SCALAR
  HWY_INLINE void RotateNeighbours(size_t pair) const {
    for (size_t half = 0; half < 2; ++half) {
      const size_t i = 2 * pair + half * kLanes;
      const auto twice = hn::IndicesFromVec(
          df, hn::ShiftRight<1>(hn::Iota(di, static_cast<int32_t>(half * kLanes))));
      const Floats cos = hn::TableLookupLanes(LoadVector(cos_, pair), twice);
      const Floats sines = hn::TableLookupLanes(LoadVector(sin_, pair), twice);
      const Floats sin = hn::OddEven(sines, hn::Neg(sines));
      const Floats weight = WeightAt(i);
      for (size_t head = 0; head < count_; ++head) {
        const Floats n = NormAt(head, i, weight);
        Narrow(Fma(n, cos, hn::Mul(hn::Shuffle2301(n), sin)), y_ + head * size_ + i);
      }
    }
  }
#endif

  // The pairs from `first_pair` on, and the values from `first_value` on, which do not rotate.
  HWY_INLINE void FinishOneByOne(size_t first_pair, size_t first_value) const {
    for (size_t head = 0; head < count_; ++head) {
      const auto norm = [&](size_t i) FUSENORM_LAMBDA {
        const float x = ToFloat(x_[head * size_ + i]);
        const float weight = weight_.present() ? weight_.Value(i) : 1;
        const float z = FitsFloat(exact_[head]) ? x * factors_[head]
                                                : ExactlyScaled(x, Moments{}, exact_[head]);
        return z * (call_.weight_offset == 0 ? weight : weight + call_.weight_offset);
      };
      T* y = y_ + head * size_;
      for (size_t pair = first_pair; pair < call_.pairs; ++pair) {
        const Pair turned =
            Rotated(hn::Set(df, norm(FirstOf(pair))), hn::Set(df, norm(SecondOf(pair))),
                    hn::Set(df, cos_.Value(pair)), hn::Set(df, sin_.Value(pair)));
        y[FirstOf(pair)] = FromFloat<T>(hn::GetLane(turned.a));
        y[SecondOf(pair)] = FromFloat<T>(hn::GetLane(turned.b));
      }
      for (size_t i = first_value; i < size_; ++i) y[i] = FromFloat<T>(norm(i));
    }
  }

  const fusenorm_rope_args& call_;
  const size_t size_;
  const size_t count_;
  const T* const x_;
  T* const y_;
  const InputElements weight_, cos_, sin_;
  float factors_[kMaxStatBlocks];
  double exact_[kMaxStatBlocks];
};

template <class T>
HWY_NOINLINE void RunHeads(const fusenorm_rope_args& given, Range heads) {
  const fusenorm_rope_args call = given;  // Which no store can change.
  size_t token = heads.begin / call.heads, first = heads.begin % call.heads;
  for (size_t left = heads.size(); left != 0;) {
    const size_t count = std::min({left, call.heads - first, kMaxStatBlocks});
    HeadGroup<T>(call, token, first, count).Run();
    left -= count;
    first += count;
    if (first == call.heads) ++token, first = 0;
  }
}

void Heads(const fusenorm_rope_args& call, Range heads) {
  VisitFloat(call.x.type, [&]<class T>(T) { RunHeads<T>(call, heads); });
}

}  // namespace

const RopeKernels kRopeKernels = {Heads};

FUSENORM_END_TARGET
