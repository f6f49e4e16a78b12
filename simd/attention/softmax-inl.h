// Which keys of a key block a query sees, and their weights.

#ifndef FUSENORM_SIMD_ATTENTION_SOFTMAX_INL_H_
#define FUSENORM_SIMD_ATTENTION_SOFTMAX_INL_H_

#include <algorithm>
#include <limits>

#include "simd/attention/attention.h"
#include "simd/vec/activation-inl.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
inline constexpr float kNoPeak = std::numeric_limits<float>::lowest();

inline constexpr size_t kMostQueries = 48;
static_assert(kMostQueries % kLanes == 0);

// For each query. The total is 0 if it has seen no key.
struct Softmaxes {
  Softmaxes() { Clear(); }
  HWY_INLINE void Clear() {
    std::fill_n(peak, kMostQueries, kNoPeak);
    std::fill_n(total, kMostQueries, 0.0f);
  }
  HWY_INLINE void StoreTo(const States& states, size_t count) const {
    for (size_t r = 0; r < count; ++r)
      states.softmaxes[2 * r] = peak[r], states.softmaxes[2 * r + 1] = total[r];
  }

  HWY_ALIGN float peak[kMostQueries];   // The largest score.
  HWY_ALIGN float total[kMostQueries];  // Of exp(score - peak).
};

// A range of the key block, outside which the token sees no key. It may be empty.
HWY_INLINE Range SeenInKeyBlock(const AttentionCall& call, size_t token, size_t key_block) {
  const size_t base = key_block * kKeyBlock;
  const Range all = call.SeenBy(token);
  const Range seen{std::clamp(all.begin, base, base + kKeyBlock),
                   std::clamp(all.end, base, base + kKeyBlock)};
  if (call.mask.data == nullptr) return seen;
  const InputElements mask(call.mask, token);
  Range open{seen.end, seen.end};
  ForEachChunk(seen.size(), [&](size_t i, size_t n) FUSENORM_LAMBDA {
    const Chunk chunk = mask.Load(seen.begin + i, n);
    size_t hidden = 0;
    FUSENORM_UNROLL
    for (const Floats& v : chunk.v) hidden += hn::CountTrue(df, hn::Eq(v, hn::Set(df, kHidden)));
    if (hidden < n) open = {std::min(open.begin, seen.begin + i), seen.begin + i + n};
  });
  return open;
}

enum class Sight { kNothing, kAllAlike, kOther };

// What a token sees of a key block. For kOther, `addends` gets what each score gains, or kHidden.
inline HWY_NOINLINE Sight SightOf(const AttentionCall& call, size_t token, size_t key_block,
                                  float* addends) {
  const size_t base = key_block * kKeyBlock;
  const Range all = call.SeenBy(token);
  const Range seen{std::clamp(all.begin, base, base + kKeyBlock) - base,
                   std::clamp(all.end, base, base + kKeyBlock) - base};
  if (seen.size() == 0) return Sight::kNothing;
  const InputElements mask(call.mask, token);
  const Floats hidden = hn::Set(df, kHidden);
  if (seen.size() == kKeyBlock) {
    if (!mask.present()) return Sight::kAllAlike;
    const size_t bytes = kKeyBlock * ElementBytes(mask.type());
    Prefetch(mask.At(base), bytes, bytes);
    const hn::ScalableTag<uint8_t> d;
    auto bits = hn::Zero(d);
    for (size_t i = 0; i < bytes; i += hn::Lanes(d))
      bits = hn::Or(bits, hn::LoadU(d, static_cast<const uint8_t*>(mask.At(base)) + i));
    if (hn::AllTrue(d, hn::Eq(bits, hn::Zero(d)))) return Sight::kAllAlike;
  }
  size_t closed = 0;
  for (size_t i = 0; i < kKeyBlock; i += kChunk) {
    const Chunk given = mask.present() && i < seen.end
                            ? mask.Load(base + i, std::min(kChunk, seen.end - i))
                            : MakeChunk([](size_t) FUSENORM_LAMBDA { return hn::Zero(df); });
    StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                 const size_t at = i + k * kLanes;
                 const auto before = [&](size_t key) FUSENORM_LAMBDA {
                   return hn::FirstN(df, std::clamp(key, at, at + kLanes) - at);
                 };
                 const Floats addend = hn::IfThenElse(
                     hn::AndNot(before(seen.begin), before(seen.end)), given.v[k], hidden);
                 closed += hn::CountTrue(df, hn::Eq(addend, hidden));
                 return addend;
               }),
               addends + i);
  }
  return closed == kKeyBlock ? Sight::kNothing : Sight::kOther;
}

// The sum of a chunk's lanes, in the same order on every target: halves, and halves again.
template <class V>
HWY_INLINE float SumOfHalves(V v) {
  using D = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
#if !FUSENORM_SCALAR
    const hn::Half<D> half;
    return SumOfHalves(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
#endif
  }
}

HWY_INLINE float SumOfChunk(Chunk chunk) {
  FUSENORM_UNROLL
  for (size_t half = kVectors / 2; half > 0; half /= 2) {
    FUSENORM_UNROLL
    for (size_t k = 0; k < half; ++k) chunk.v[k] = hn::Add(chunk.v[k], chunk.v[k + half]);
  }
  return SumOfHalves(chunk.v[0]);
}

// These take one query's scores for the `computed` keys, which are whole chunks of one key block.

HWY_INLINE void CapScores(float cap, Range computed, float* scores) {
  for (size_t i = 0; i < computed.size(); i += kLanes) {
    hn::Store(SoftCap(hn::Load(df, scores + i), 1, cap), df, scores + i);
  }
}

HWY_INLINE void AddMask(const InputElements& mask, float slope, size_t keys, Range computed,
                        float* scores) {
  const Floats hidden = hn::Set(df, kHidden);
  for (size_t key = computed.begin; key < computed.end; key += kChunk, scores += kChunk) {
    const Chunk added = mask.Load(key, std::min(kChunk, keys - key));
    FUSENORM_UNROLL
    for (size_t k = 0; k < kVectors; ++k) {
      const Floats sum = Fma(added.v[k], hn::Set(df, slope), hn::Load(df, scores + k * kLanes));
      hn::Store(hn::IfThenElse(hn::Eq(added.v[k], hidden), hidden, sum), df, scores + k * kLanes);
    }
  }
}

HWY_INLINE void HideOutside(Range seen, Range computed, float* scores) {
  const auto hide = [&](size_t begin, size_t end) FUSENORM_LAMBDA {
    for (size_t i = begin / kLanes * kLanes; i < end; i += kLanes) {
      const auto outside = hn::AndNot(hn::FirstN(df, std::clamp(begin, i, i + kLanes) - i),
                                      hn::FirstN(df, std::min(end - i, kLanes)));
      hn::Store(hn::IfThenElse(outside, hn::Set(df, kHidden), hn::Load(df, scores + i)), df,
                scores + i);
    }
  };
  hide(0, std::clamp(seen.begin, computed.begin, computed.end) - computed.begin);
  hide(std::clamp(seen.end, computed.begin, computed.end) - computed.begin, computed.size());
}

HWY_INLINE float PeakOf(const float* scores, size_t count) {
  Chunk peaks = LoadChunk(scores);
  for (size_t i = kChunk; i < count; i += kChunk) {
    peaks = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
      return hn::Max(peaks.v[k], hn::Load(df, scores + i + k * kLanes));
    });
  }
  Floats peak = hn::Set(df, kNoPeak);
  FUSENORM_UNROLL
  for (const Floats& v : peaks.v) peak = hn::Max(peak, v);
  return hn::GetLane(hn::MaxOfLanes(df, peak));
}

// Turns them into exp(score - peak), which is exactly 0 for a hidden key. Returns their total.
HWY_INLINE float Weigh(float peak, float* scores, size_t count) {
  Chunk total = MakeChunk([](size_t) FUSENORM_LAMBDA { return hn::Zero(df); });
  for (size_t i = 0; i < count; i += kChunk) {
    FUSENORM_UNROLL
    for (size_t k = 0; k < kVectors; ++k) {
      float* at = scores + i + k * kLanes;
      const Floats weight = QuickExp(hn::Sub(hn::Load(df, at), hn::Set(df, peak)));
      hn::Store(weight, df, at);
      total.v[k] = hn::Add(total.v[k], weight);
    }
  }
  return SumOfChunk(total);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_SOFTMAX_INL_H_
