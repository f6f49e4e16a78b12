// Plans the direct path: the form of the weights, where the sum is kept, batches and streaming.
// No choice made here changes a result's bits.

#ifndef FUSENORM_SIMD_DIRECT_INL_H_
#define FUSENORM_SIMD_DIRECT_INL_H_

#include "norm_paths.h"
#include "per_target.h"

#if FUSENORM_SCALAR

FUSENORM_BEGIN_TARGET

// One lane has no use for a second path.
template <class T>
bool DirectRows(const NormCall& /*call*/, size_t /*begin*/, size_t /*end*/) {
  return false;
}

FUSENORM_END_TARGET

#else

#include <hwy/cache_control.h>

#include <algorithm>

#include "chunk-inl.h"
#include "strip-inl.h"

FUSENORM_BEGIN_TARGET

// A batch is written while the first-level cache still holds it.
inline constexpr size_t kBatchBytes = 16 * 1024;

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

// Widens weight or bias once for many rows, as Parameters describes. An absent one is `absent`.
template <class T>
HWY_NOINLINE Spaced<const Prepared<T> > Prepare(const NormCall& call,
                                                const fusenorm_input& parameter, float absent,
                                                float offset, Scratch& scratch) {
  const size_t width = call.width;
  const size_t step = hwy::RoundUpTo(width, kChunk);
  const size_t groups = call.weight_cols == width ? 1 : call.groups;
  auto* prepared = scratch.Take<Prepared<T> >(groups * step);
  if (prepared == nullptr) return {};
  const InputElements source(parameter);
  for (size_t group = 0; group < groups; ++group) {
    for (size_t i = 0; i < step; i += kChunk) {
      const size_t column = std::min(i, width - kChunk);
      const Chunk chunk = LoadParameter(source, group * width + column, kChunk, absent, offset);
      auto* to =
          reinterpret_cast<float*>(prepared + group * step) + (Codec<T>::kEvenOdd ? i : column);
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
  return {prepared, groups == 1 ? 0 : step};
}

template <class T, class W, bool kCentred, bool kAdd, bool kStream>
HWY_NOINLINE void NormalizeStrip(const NormCall& call, const Strip<T, W>& strip) {
  StripNormalizer<T, W, kCentred, kAdd, kStream>(call, strip).Run();
}

template <class T, class W, bool kStream>
HWY_INLINE auto ChooseNormalizer(const NormCall& call) {
  const bool add = call.residual.data != nullptr;
  if (call.kind == FUSENORM_LAYER_NORM) {
    return add ? NormalizeStrip<T, W, true, true, kStream>
               : NormalizeStrip<T, W, true, false, kStream>;
  }
  return add ? NormalizeStrip<T, W, false, true, kStream>
             : NormalizeStrip<T, W, false, false, kStream>;
}

// Streaming a buffer that the call has just read would only evict it.
template <class T>
HWY_INLINE bool CanStream(const NormCall& call, const fusenorm_output& output) {
  const size_t offsets = reinterpret_cast<uintptr_t>(output.data) | output.stride |
                         (call.groups == 1 ? 0 : call.width * sizeof(T));
  return kCanStream && call.stream && offsets % kStreamAlignment == 0 &&
         output.data != call.x.data && output.data != call.residual.data;
}

template <class T, class W>
HWY_INLINE void RunStrips(const NormCall& call, size_t begin, size_t end, Spaced<const W> weight,
                          Spaced<const W> bias, Scratch& scratch) {
  const size_t width = call.width;
  const size_t row_bytes = width * sizeof(T);
  const bool add = call.residual.data != nullptr;
  const bool by_group = call.groups > 1;

  Strip<T, W> strip;
  strip.weight = weight;
  strip.bias = bias;
  strip.rows = by_group ? call.groups : end - begin;
  bool stream = CanStream<T>(call, call.y);
  strip.overlap = stream || (kOverlapsInCache<T> && row_bytes <= kBatchBytes / 4);
  if (strip.rows > 1 && width <= kBatchBlocks / 2 * kBlock) {
    strip.batch = std::clamp<size_t>(kBatchBytes / row_bytes, 2, kBatchBlocks) / 2 * 2;
    if (stream && row_bytes > kBatchBytes / 2) strip.batch = 1;
  }

  // The sum is read again from where it is stored, which is y if the caller does not want it.
  const fusenorm_output& home = call.sum.data != nullptr ? call.sum : call.y;
  if (stream && add && CanStream<T>(call, home)) {
    strip.kept = {scratch.Take<T>(strip.batch * width), width};
    strip.ring = strip.kept.data != nullptr;
    stream = strip.ring || call.sum.data != nullptr;
  }
  auto* normalize = ChooseNormalizer<T, W, false>(call);
  if constexpr (kCanStream) {
    if (stream) normalize = ChooseNormalizer<T, W, true>(call);
  }

  for (size_t row = begin; row < end; row += by_group ? 1 : strip.rows) {
    const auto spaced = [&](const auto& operand) FUSENORM_LAMBDA {
      auto* data = RowOf<T>(operand, row);
      return Spaced<std::remove_pointer_t<decltype(data)> >{
          data, by_group ? width : operand.stride / sizeof(T)};
    };
    strip.first_index = row * call.groups;
    strip.x = spaced(call.x);
    strip.y = spaced(call.y);
    if (add) {
      strip.residual = spaced(call.residual);
      if (!strip.ring) strip.kept = spaced(home);
      if (strip.ring && call.sum.data != nullptr) strip.streamed = spaced(call.sum);
    }
    normalize(call, strip);
  }
  if (stream) hwy::FlushStream();
}

template <class T>
bool DirectRows(const NormCall& call, size_t begin, size_t end) {
  const size_t width = call.width;
  if (width < kChunk || width > kBatchBlocks * kBlock) return false;
  const bool centred = call.kind == FUSENORM_LAYER_NORM;
  const auto is_own_type = [&](const fusenorm_input& parameter) FUSENORM_LAMBDA {
    return parameter.data != nullptr && parameter.type == call.x.type;
  };
  const bool usable_as_given =
      is_own_type(call.weight) && call.weight_offset == 0 && (!centred || is_own_type(call.bias));
  Scratch scratch;
  if (usable_as_given) {
    const size_t step = call.weight_cols == width ? 0 : width;
    const auto* weight = static_cast<const T*>(call.weight.data);
    const auto* bias = centred ? static_cast<const T*>(call.bias.data) : weight;
    RunStrips<T, T>(call, begin, end, {weight, step}, {bias, step}, scratch);
    return true;
  }

  constexpr size_t kUsesWorthPreparing = 4;
  const size_t uses = (end - begin) * (call.weight_cols == width ? call.groups : 1);
  if (uses < kUsesWorthPreparing) return false;
  const auto weight = Prepare<T>(call, call.weight, 1.0f, call.weight_offset, scratch);
  const auto bias = centred ? Prepare<T>(call, call.bias, -0.0f, 0.0f, scratch) : weight;
  if (weight.data == nullptr || bias.data == nullptr) return false;
  RunStrips<T, Prepared<T> >(call, begin, end, weight, bias, scratch);
  return true;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SCALAR

#endif  // FUSENORM_SIMD_DIRECT_INL_H_
