// Plans the direct path: the form of the weights, where the sum is kept, row groups and streaming.
// No choice made here changes a result's bits.

#ifndef FUSENORM_SIMD_NORM_DIRECT_PLAN_INL_H_
#define FUSENORM_SIMD_NORM_DIRECT_PLAN_INL_H_

#include "simd/dispatch/per_target.h"
#include "simd/norm/paths-inl.h"

#if FUSENORM_SCALAR

FUSENORM_BEGIN_TARGET

// One lane has no use for a second path.
template <class T>
HWY_INLINE bool PlanAndRun(const NormCall& /*call*/, size_t /*begin*/, size_t /*end*/) {
  return false;
}

FUSENORM_END_TARGET

#else

#include <hwy/cache_control.h>

#include <algorithm>

#include "simd/norm/affine-inl.h"
#include "simd/norm/direct/pipeline-inl.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET

// Stack space, handed out in whole cache lines.
class Scratch {
 public:
  // Null if there is no room.
  template <class T>
  T* Take(size_t count) {
    if (count > (sizeof(bytes_) - used_) / sizeof(T)) return nullptr;
    T* taken = reinterpret_cast<T*>(bytes_ + used_);
    used_ += hwy::RoundUpTo(count * sizeof(T), 64);
    return taken;
  }

 private:
  alignas(64) char bytes_[48 * 1024];
  size_t used_ = 0;
};

// Widens the weight or the bias once for many rows, as Parameters describes.
template <class T>
HWY_NOINLINE Spaced<const Prepared<T>> Prepare(const NormCall& call, bool of_bias,
                                               Scratch& scratch) {
  const size_t width = call.width;
  const size_t stride = hwy::RoundUpTo(width, kChunk);
  const size_t groups = call.weight_cols == width ? 1 : call.groups;
  auto* prepared = scratch.Take<Prepared<T>>(groups * stride);
  if (prepared == nullptr) return {};
  const Affine affine(call);
  const auto as_is = [](const InputElements& operand) FUSENORM_LAMBDA { return operand; };
  for (size_t group = 0; group < groups; ++group) {
    for (size_t i = 0; i < stride; i += kChunk) {
      const size_t column = std::min(i, width - kChunk);
      const size_t at = group * width + column;
      const Chunk chunk =
          of_bias ? affine.Bias(as_is, at, kChunk) : affine.Weight(as_is, at, kChunk);
      auto* to =
          reinterpret_cast<float*>(prepared + group * stride) + (Codec<T>::kEvenOdd ? i : column);
      FUSENORM_UNROLL
      for (size_t k = 0; k < kVectors; k += 2) {
        Pair pair = {chunk.v[k], chunk.v[k + 1]};
        if constexpr (Codec<T>::kEvenOdd) {
          const auto plain_nan = [](Floats v) FUSENORM_LAMBDA {  // One that Codec<Bf16> can round.
            return hn::IfThenElse(hn::IsNaN(v), hn::BitCast(df, hn::Set(du, 0x7FC00000)), v);
          };
          pair = {plain_nan(hn::ConcatEven(df, pair.b, pair.a)),
                  plain_nan(hn::ConcatOdd(df, pair.b, pair.a))};
        }
        Codec<float>::Store<false>(pair, to + k * kLanes);
      }
    }
  }
  return {prepared, groups == 1 ? 0 : stride};
}

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
HWY_NOINLINE void RunPipeline(const NormCall& call, const Plan<T, W>& plan) {
  Pipeline<T, W, kCentred, kAdd, kStream>(call, plan).Run();
}

template <class T, class W, bool kStream>
HWY_INLINE auto ChoosePipeline(const NormCall& call) {
  const bool add = call.residual.data != nullptr;
  if constexpr (!std::is_same_v<W, AfterRounding<T>> && !std::is_same_v<W, Biased<T>>) {
    if (call.kind == FUSENORM_LAYER_NORM) {
      return add ? RunPipeline<T, W, true, true, kStream> : RunPipeline<T, W, true, false, kStream>;
    }
  }
  return add ? RunPipeline<T, W, false, true, kStream> : RunPipeline<T, W, false, false, kStream>;
}

// Its low bits are zero where those of every row's or group's address are.
template <class T>
HWY_INLINE size_t Alignment(const NormCall& call, const fusenorm_output& output) {
  return reinterpret_cast<uintptr_t>(output.data) | output.stride |
         (call.groups == 1 ? 0 : call.width * sizeof(T));
}

// Streaming a buffer that the call has just read would only evict it.
template <class T>
HWY_INLINE bool CanStream(const NormCall& call, const fusenorm_output& output) {
  return kCanStream && call.stream && Alignment<T>(call, output) % kStreamAlignment == 0 &&
         output.data != call.x.data && output.data != call.residual.data;
}

template <class T, class W>
HWY_INLINE void PlanRows(const NormCall& call, size_t begin, size_t end, Spaced<const W> weight,
                         Spaced<const W> bias, Scratch& scratch) {
  const size_t width = call.width;
  const size_t row_bytes = width * sizeof(T);
  const bool by_group = call.groups > 1;
  const size_t rows = by_group ? call.groups : end - begin;
  bool stream = CanStream<T>(call, call.y);
  const bool add = call.residual.data != nullptr;
  const RowWork work = {
      .rows = rows,
      .row_bytes = row_bytes,
      .most = kMaxStatBlocks / hwy::DivCeil(width, kStatBlock),
      .add = add,
      .light = sizeof(T) == 4 && call.kind != FUSENORM_LAYER_NORM && !add && !call.has_bias(),
      .stream = stream};
  const RowSchedule schedule = rows == 1 ? RowSchedule{1, false} : ScheduleRows(*call.caches, work);
  const size_t group_rows = schedule.group_rows;

  // The sum is read again from where it is stored, which is y if the caller does not want it. If
  // that would be streamed, it is read from a copy on the stack.
  const fusenorm_output& home = call.sum.data != nullptr ? call.sum : call.y;
  T* ring = nullptr;
  if (stream && call.residual.data != nullptr && CanStream<T>(call, home)) {
    ring = scratch.Take<T>(group_rows * width);
    stream = ring != nullptr || call.sum.data != nullptr;
  }
  // Two streams in one loop are four times slower unless each fills whole cache lines.
  const bool two_streams = ring != nullptr && call.sum.data != nullptr;
  const bool overlap =
      schedule.overlap && !ShiftsOrScalesX(call) && call.x_norm == 0 &&
      (!two_streams || (Alignment<T>(call, call.y) | Alignment<T>(call, call.sum)) % 64 == 0);
  auto* run = ChoosePipeline<T, W, false>(call);
  if constexpr (kCanStream) {
    if (stream) run = ChoosePipeline<T, W, true>(call);
  }

  for (size_t row = begin; row < end; row += by_group ? 1 : rows) {
    const auto spaced = [&](const auto& operand) FUSENORM_LAMBDA {
      using Rows = Spaced<std::remove_pointer_t<decltype(RowOf<T>(operand, row))>>;
      if (operand.data == nullptr) return Rows{};
      return Rows{RowOf<T>(operand, row), by_group ? width : operand.stride / sizeof(T)};
    };
    run(call,
        {.rows = rows,
         .first_index = row * call.groups,
         .group_rows = group_rows,
         .overlap = overlap,
         .ring = ring != nullptr,
         .x = spaced(call.x),
         .residual = spaced(call.residual),
         .x_row = {static_cast<const T*>(call.x_norm != 0 ? call.x_weight.data : call.x_bias.data),
                   by_group && call.x_bias.data != nullptr ? width : 0},
         .kept = ring != nullptr ? Spaced<T>{ring, width} : spaced(home),
         .streamed = ring != nullptr ? spaced(call.sum) : Spaced<T>{},
         .y = spaced(call.y),
         .weight = weight,
         .bias = bias});
  }
  if (stream) hwy::FlushStream();
}

// The same parameters, as a type that tells the loops how to apply them.
template <class W, class From>
HWY_INLINE Spaced<const W> As(Spaced<const From> parameters) {
  static_assert(sizeof(W) == sizeof(From));
  return {reinterpret_cast<const W*>(parameters.data), parameters.stride};
}

template <class T>
HWY_INLINE bool PlanAndRun(const NormCall& call, size_t begin, size_t end) {
  const size_t width = call.width;
  if (width < kChunk || width > kMaxStatBlocks * kStatBlock) return false;
  const bool centred = call.kind == FUSENORM_LAYER_NORM;
  const auto is_own_type = [&](const fusenorm_input& parameter) FUSENORM_LAMBDA {
    return parameter.data != nullptr && parameter.type == call.x.type;
  };
  const bool weightless = call.weight.data == nullptr && width <= kLongestStatBlock;
  const bool usable_as_given = (is_own_type(call.weight) || weightless) &&
                               call.weight_offset == 0 && !call.modulated() &&
                               (centred ? is_own_type(call.bias) : call.bias.data == nullptr);
  const size_t stride = call.weight_cols == width ? 0 : width;
  const Spaced<const T> given =
      weightless ? Spaced<const T>{kOnes<T>.data(), 0}
                 : Spaced<const T>{static_cast<const T*>(call.weight.data), stride};

  Scratch scratch;
  if constexpr (sizeof(T) == 2) {
    if (call.round_normalized) {
      if (centred || !usable_as_given) return false;
      PlanRows<T>(call, begin, end, As<AfterRounding<T>>(given), As<AfterRounding<T>>(given),
                  scratch);
      return true;
    }
  }
  if (usable_as_given) {
    const Spaced<const T> bias =
        centred ? Spaced<const T>{static_cast<const T*>(call.bias.data), stride} : given;
    PlanRows<T, T>(call, begin, end, given, bias, scratch);
    return true;
  }

  constexpr size_t kUsesWorthPreparing = 4;
  const size_t uses = (end - begin) * (call.weight_cols == width ? call.groups : 1);
  if (uses < kUsesWorthPreparing) return false;
  const auto weight = Prepare<T>(call, /*of_bias=*/false, scratch);
  const auto bias =
      centred || call.has_bias() ? Prepare<T>(call, /*of_bias=*/true, scratch) : weight;
  if (weight.data == nullptr || bias.data == nullptr) return false;
  if (!centred && call.has_bias()) {
    PlanRows<T>(call, begin, end, As<Biased<T>>(weight), As<Biased<T>>(bias), scratch);
  } else {
    PlanRows<T, Prepared<T>>(call, begin, end, weight, bias, scratch);
  }
  return true;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SCALAR

#endif  // FUSENORM_SIMD_NORM_DIRECT_PLAN_INL_H_
