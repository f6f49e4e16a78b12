#include "runtime/ops/recurrent.h"

#include "runtime/ops/operands.h"
#include "runtime/parallel/shard.h"
#include "simd/base/chunk.h"
#include "simd/recurrent/recurrent.h"

namespace fusenorm {
namespace {

template <class Args>
struct Work {
  void (*kernel)(const Args& call, Range units);
  size_t units;
  size_t nanos;
};

void RequireFrom(const char* name, size_t value, size_t least, size_t most = size_t{1} << 30) {
  if (value >= least && value <= most) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "%s is %zu: it must be from %zu to %zu", name, value, least,
       most);
}

Operands::Set AddRequired(const char* name, fusenorm_input& input, size_t tokens, size_t cols,
                          Operands& operands) {
  if (tokens == 0) return 0;
  RequireData(name, input.data);
  return operands.AddMatrix(name, input, tokens, cols);
}

// The state, and then the outputs.
template <class Args>
void AddRest(Args& call, size_t cols, size_t state_cols, Operands::Set y_replaces,
             Operands& operands) {
  size_t stride = 0;
  const Operands::Set state =
      call.state == nullptr
          ? 0
          : operands.AddInput("state", call.state, kInfoOf<float>, cols, state_cols, stride);
  if (call.next_state != nullptr)
    operands.AddOutput("next_state", call.next_state, kInfoOf<float>, cols, state_cols, stride,
                       state);
  if (call.tokens == 0) return;
  RequireData("y", call.y.data);
  operands.AddOutput("y", call.y.data, FloatInfo("y", call.y.type), call.tokens, cols,
                     call.y.stride, y_replaces);
}

Work<fusenorm_convolution_args> Resolve(fusenorm_convolution_args& call) {
  RequireFrom("channels", call.channels, 1);
  RequireFrom("taps", call.taps, 2, FUSENORM_MOST_TAPS);
  if (call.weights == nullptr) Fail(FUSENORM_INVALID_ARGUMENT, "weights is null");
  Operands operands;
  const Operands::Set x = AddRequired("x", call.x, call.tokens, call.channels, operands);
  operands.AddInputArray("weights", call.weights, call.channels * call.taps);
  operands.AddVector("bias", call.bias, call.channels);
  AddRest(call, call.channels, call.taps - 1, x, operands);
  return {simd::ActiveRecurrentKernels().convolve, DivCeil(call.channels, simd::kChunk),
          (call.tokens + 2) * call.channels / 2};
}

Work<fusenorm_delta_net_args> Resolve(fusenorm_delta_net_args& call) {
  if (call.key_heads == 0) call.key_heads = call.heads;
  if (call.value_dim == 0) call.value_dim = call.key_dim;
  RequireFrom("heads", call.heads, 1);
  RequireFrom("key_heads", call.key_heads, 1, call.heads);
  RequireFrom("key_dim", call.key_dim, 1, FUSENORM_WIDEST_DELTA_KEY);
  RequireFrom("value_dim", call.value_dim, 1);
  if (!(call.l2_eps >= 0 && std::isfinite(call.l2_eps))) {
    Fail(FUSENORM_INVALID_ARGUMENT, "l2_eps is %g: it must be finite and not negative",
         call.l2_eps);
  }
  const size_t cols = call.heads * call.value_dim;
  Operands operands;
  AddRequired("q", call.q, call.tokens, call.key_heads * call.key_dim, operands);
  AddRequired("k", call.k, call.tokens, call.key_heads * call.key_dim, operands);
  AddRequired("v", call.v, call.tokens, cols, operands);
  AddRequired("decay", call.decay, call.tokens, call.heads, operands);
  AddRequired("beta", call.beta, call.tokens, call.heads, operands);
  AddRest(call, cols, call.key_dim, 0, operands);
  return {simd::ActiveRecurrentKernels().delta_net,
          call.heads * DivCeil(call.value_dim, simd::kChunk),
          (call.tokens + 2) * cols * call.key_dim / 12};
}

// The checks need the default mode too: a NaN must not trap.
template <class Args>
Work<Args> ResolveSafely(Args& call) {
  const DefaultFloatMode mode;
  return Resolve(call);
}

}  // namespace

template <class Args>
void RunRecurrent(Args args, Pool* pool) {
  const Work<Args> work = ResolveSafely(args);
  ForEachRange(pool, work.units, work.nanos, [&](Range units) { work.kernel(args, units); });
}

template <class Args>
void RunRecurrentShard(Args args, size_t index, size_t count) {
  CheckShard(index, count);
  const DefaultFloatMode mode;
  const Work<Args> work = Resolve(args);
  work.kernel(args, ShardOf(work.units, index, count));
}

template void RunRecurrent(fusenorm_convolution_args, Pool*);
template void RunRecurrent(fusenorm_delta_net_args, Pool*);
template void RunRecurrentShard(fusenorm_convolution_args, size_t, size_t);
template void RunRecurrentShard(fusenorm_delta_net_args, size_t, size_t);

}  // namespace fusenorm
