// A short convolution: the gathering of its states, their joining with x, the storing of the new
// states, the convolution, and its bias and SiLU.

#include "fusenorm/recurrent.hpp"
#include "runtime/hosts/llama/chains/recurrent.h"

namespace fusenorm::llama {
namespace {

class Convolution final : public Recurrent {
 public:
  Convolution(const fusenorm_convolution_args& args, const Tensor* x, bool stages_x, States states,
              const Tensor* result)
      : Recurrent(std::move(states), 16 * ggml.nelements(result), result),
        args_(args),
        x_{x, 1, {}} {
    if (stages_x) Stage(x_);
  }

 private:
  void Advance(const Leg& leg, size_t shard, size_t shards) const override {
    fusenorm_convolution_args args = args_;
    args.tokens = leg.tokens, args.state = leg.state, args.next_state = leg.next_state;
    args.x = x_.From(leg.row);
    args.y = Target(args.channels, leg.row);
    RunShard(args, shard, shards);
  }

  fusenorm_convolution_args args_;
  Source x_;
};

// `store` copies windows of `joined`, which is [kept + tokens, channels, sequences], to the cache.
bool AddStops(const Tensor* store, const Tensor* joined, int64_t kept, States& states) {
  const Tensor* window = store->src[0];
  const int64_t channels = joined->ne[1], sequences = joined->ne[2];
  if (window->op != Op::kView || window->src[0] != joined || window->ne[0] != kept ||
      store->type != ggml.f32 || !IsConstant(store))
    return false;
  const size_t tokens = OffsetIn(window, joined) / sizeof(float);
  const auto spans = [&](int axis) {
    return window->ne[axis] == channels && window->ne[axis + 1] == sequences &&
           window->nb[axis] == joined->nb[1] && window->nb[axis + 1] == joined->nb[2];
  };
  auto* first = static_cast<char*>(store->data);
  if (store->op == Op::kCpy && HasOnly(store, 2, 0) && spans(1) && window->ne[3] == 1 &&
      store->ne[0] == kept * channels && store->ne[1] == sequences &&
      store->nb[0] == sizeof(float)) {
    states.stops.push_back({tokens, first, store->nb[1]});
    return true;
  }
  // For rollback, there is a window after each of the last tokens.
  if (store->op != Op::kSetRows || !HasOnly(store, 3, 0) || !spans(2) ||
      window->nb[1] != sizeof(float) || store->nb[2] != kept * sizeof(float))
    return false;
  const Tensor* slots = store->src[1];
  if (states.slots != nullptr || slots->type != ggml.i32 || !ggml.is_vector(slots) ||
      !ggml.is_contiguous(slots))
    return false;
  states.slots = slots;
  for (size_t i = 0; i < static_cast<size_t>(window->ne[1]); ++i)
    states.stops.push_back({tokens + i, first, store->nb[3], i, store->nb[1]});
  return true;
}

}  // namespace

Match MatchConvolution(const GraphView& graph, size_t at) {
  Tensor* convolution = graph.op(at);
  if (convolution->op != Op::kSsmConv || !HasOnly(convolution, 2, 0) || !IsDense(convolution))
    return {};
  Tensor* joined = graph.Free(convolution->src[0], Op::kConcat);
  const Tensor* weights = convolution->src[1];
  const int64_t taps = weights->ne[0], tokens = convolution->ne[1], sequences = convolution->ne[2];
  if (joined == nullptr || !HasOnly(joined, 2, 0) || !IsDense(joined) ||
      joined->src[0]->ne[0] != taps - 1 || joined->src[1]->op != Op::kTranspose ||
      !IsDense(weights) || !IsConstant(weights) || taps < 2 || taps > FUSENORM_MOST_TAPS) {
    return {};
  }
  const Tensor* x = joined->src[1]->src[0];
  Tensor* gather = GatherOf(graph, joined->src[0], joined, sequences);
  if (gather == nullptr || !IsFloatRows(x)) return {};

  States states{gather, true, static_cast<size_t>(sequences), {}};
  Ops ops = graph.ReadersOf(joined);
  for (const Tensor* reader : ops) {
    if (reader != convolution &&
        (graph.op(graph.IndexOf(reader)) == nullptr || graph.IndexOf(reader) > at ||
         !AddStops(reader, joined, taps - 1, states)))
      return {};
  }
  std::ranges::stable_sort(states.stops, {}, &Stop::tokens);
  if (states.stops.empty() || states.stops.back().tokens != static_cast<size_t>(tokens)) return {};
  ops.insert(ops.end(), {gather, joined});
  graph.Sort(ops);

  fusenorm_convolution_args args = fusenorm_convolution_args_init(0, weights->ne[1], taps);
  args.weights = static_cast<const float*>(weights->data);
  if (const Tensor* bias = RowOperand(graph.op(at + 1), Op::kAdd, convolution);
      bias != nullptr && graph.IsReadOnlyBy(convolution, 1)) {
    args.bias = RowsOf(bias);
    ops.push_back(graph.op(++at));
  }
  if (Tensor* silu = graph.op(at + 1);
      IsSilu(silu) && silu->src[0] == ops.back() && graph.IsReadOnlyBy(ops.back(), 1)) {
    args.silu = 1;
    ops.push_back(silu);
  }
  const auto waits = [&](const Tensor* op) {
    return !IsConstant(op) || graph.MayWriteLate(op, ops);
  };
  if (!graph.MayReadLate(gather->src[0], ops) || !std::ranges::all_of(ops, waits)) return {};
  const bool stages_x = !graph.MayReadLate(x, ops) || !IsSameOrApart(x, ops.back());
  return {std::make_unique<Convolution>(args, x, stages_x, std::move(states), ops.back()), ops};
}

}  // namespace fusenorm::llama
