// From whole-number scores to 16-bit weights, over one key block, with a query in each lane.

#ifndef FUSENORM_SIMD_ATTENTION_SHORT_SOFTMAX_INL_H_
#define FUSENORM_SIMD_ATTENTION_SHORT_SOFTMAX_INL_H_

#include "simd/attention/shorts-inl.h"

FUSENORM_BEGIN_TARGET

struct LaneScores {
  int32_t* scores;  // [keys, kGroupQueries], which are overwritten.
  size_t keys;      // An even count.
  const float* key_units;
  Floats query_units;
  const float* addends;  // Null, or as the scores.
  float soft_cap;
};

struct LaneSoftmaxes {
  Floats peak, total;
  Floats unit;  // Of the sums of the weights times the values' codes.
};

// kPlain scores get the queries' units only within the exponential, since those are positive.
template <bool kPlain>
HWY_INLINE LaneSoftmaxes WeighLanesOf(const LaneScores& given, const float* largest_values,
                                      uint32_t* weights) {
  const auto [scores, keys, key_units, query_units, addends, soft_cap] = given;
  auto* floats = reinterpret_cast<float*>(scores);
  const Floats hidden = hn::Set(df, kHidden);
  Floats peaks[2] = {hn::Set(df, kNoPeak), hn::Set(df, kNoPeak)};
  for (size_t first = 0; first < keys; first += 2) {
    FUSENORM_UNROLL
    for (size_t i = 0; i < 2; ++i) {
      const size_t at = (first + i) * kGroupQueries;
      Floats score =
          hn::Mul(hn::ConvertTo(df, hn::Load(di, scores + at)), hn::Set(df, key_units[first + i]));
      if constexpr (!kPlain) {
        score = hn::Mul(score, query_units);
        if (soft_cap != 0) score = SoftCap(score, 1, soft_cap);
        const Floats addend = addends != nullptr ? hn::Load(df, addends + at) : hn::Zero(df);
        score = hn::IfThenElse(hn::Eq(addend, hidden), hidden, hn::Add(score, addend));
      }
      peaks[i] = hn::Max(peaks[i], score);
      hn::Store(score, df, floats + at);
    }
  }
  const Floats peak = hn::Max(peaks[0], peaks[1]);

  // No weight is under 2^-90, so that none times a value's size is subnormal.
  const Floats to_power = hn::Mul(kPlain ? query_units : hn::Set(df, 1), hn::Set(df, 1.44269504f));
  const Floats least = hn::Div(hn::Set(df, -90), to_power), shifter = hn::Set(df, 0x1.8p23f + 127);
  Floats total = hn::Zero(df), all = hn::Zero(df), most = hn::Set(df, 0x1p-110f);
  for (size_t first = 0; first < keys; first += 2) {
    FUSENORM_UNROLL
    for (size_t i = 0; i < 2; ++i) {
      float* at = floats + (first + i) * kGroupQueries;
      const Floats score = hn::Load(df, at), below = hn::Max(least, hn::Sub(score, peak));
      const Floats shifted = Fma(below, to_power, shifter),
                   r = Fma(below, to_power, hn::Sub(shifter, shifted));
      // A minimax fit of 2^r for |r| <= 1/2, within 4e-6.
      Floats p = hn::Set(df, 0.00958285f);
      FUSENORM_UNROLL
      for (const float c : {0.0559064f, 0.240241f, 0.693124f, 1.0f}) p = Fma(p, r, hn::Set(df, c));
      Floats weight = hn::Mul(p, hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(du, shifted))));
      if constexpr (!kPlain) weight = hn::IfThenZeroElse(hn::Eq(score, hidden), weight);
      total = hn::Add(total, weight);
      const Floats sized = hn::Mul(weight, hn::Set(df, largest_values[first + i]));
      all = hn::Add(all, sized);
      most = hn::Max(most, sized);
      hn::Store(sized, df, at);
    }
  }

  const Floats quantum = hn::Max(hn::Mul(all, hn::Set(df, 1 / kAllWeights)),
                                 hn::Mul(most, hn::Set(df, 1 / kLargestWeight)));
  const Floats factor = hn::Div(hn::Set(df, 1), quantum);
  for (size_t key = 0; key < keys; key += 2, weights += kGroupQueries) {
    const float* at = floats + key * kGroupQueries;
    hn::Store(PairOfCodes(hn::Load(df, at), factor, hn::Load(df, at + kGroupQueries), factor), du,
              weights);
  }
  return {kPlain ? hn::Mul(peak, query_units) : peak, total,
          hn::Mul(quantum, hn::Set(df, 1 / kLargestValue))};
}

// The weights are words of two keys, as [keys / 2, kGroupQueries]. Each has its value's size in it.
inline HWY_NOINLINE LaneSoftmaxes WeighLanes(const LaneScores& scores, const float* largest_values,
                                             uint32_t* weights) {
  const bool plain = scores.addends == nullptr && scores.soft_cap == 0;
  return plain ? WeighLanesOf<true>(scores, largest_values, weights)
               : WeighLanesOf<false>(scores, largest_values, weights);
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_SHORT_SOFTMAX_INL_H_
