// The gated delta net, with the L2 norms of q and k, and the gathering and storing of its states.

#include <array>
#include <cmath>

#include "fusenorm/recurrent.hpp"
#include "runtime/hosts/llama/chains/recurrent.h"

namespace fusenorm::llama {
namespace {

// [width, heads, tokens, sequences] as a row for each token, or else nothing.
fusenorm_input TokensOf(const Tensor* heads) {
  const size_t head_bytes = heads->ne[0] * sizeof(float), row_bytes = heads->ne[1] * head_bytes;
  const size_t stride = heads->ne[2] != 1   ? heads->nb[2]
                        : heads->ne[3] != 1 ? heads->nb[3]
                                            : row_bytes;
  const bool rows = heads->type == ggml.f32 && heads->nb[0] == sizeof(float) &&
                    (heads->ne[1] == 1 || heads->nb[1] == head_bytes) && stride >= row_bytes &&
                    (heads->ne[3] == 1 || heads->nb[3] == heads->ne[2] * stride);
  return rows ? Input(heads->data, FUSENORM_F32, stride) : fusenorm_input{};
}

class DeltaNet final : public Recurrent {
 public:
  DeltaNet(const fusenorm_delta_net_args& args, States states, const Tensor* result)
      : Recurrent(std::move(states), 3 * ggml.nelements(result) * args.key_dim, result),
        args_(args) {}

  // Unless the result is the op's own, with the states in it.
  Staging StagingAs(fusenorm_type type) const override {
    return type == FUSENORM_F32 && result->op == Op::kView ? kInstead : kNever;
  }

 private:
  void Advance(const Leg& leg, size_t shard, size_t shards) const override {
    fusenorm_delta_net_args args = args_;
    args.tokens = leg.tokens, args.state = leg.state, args.next_state = leg.next_state;
    for (fusenorm_input* rows : {&args.q, &args.k, &args.v, &args.decay, &args.beta})
      rows->data = static_cast<const char*>(rows->data) + leg.row * rows->stride;
    args.y = Target(args.heads * args.key_dim, leg.row);
    RunShard(args, shard, shards);
  }

  fusenorm_delta_net_args args_;
};

// An RMSNorm, and the scale that makes it an L2 norm.
Ops L2NormOf(const GraphView& graph, const Tensor* normed) {
  Tensor* scale = graph.Free(normed, Op::kScale);
  Tensor* norm = scale == nullptr ? nullptr : graph.Free(scale->src[0], Op::kRmsNorm);
  if (norm == nullptr || !HasOnly(scale, 1, 1) || !HasOnly(norm, 1, 1)) return {};
  const float eps = Setting<float>(norm, 0);
  const bool fits = Setting<float>(scale, 0) == 1 / std::sqrt(static_cast<float>(norm->ne[0])) &&
                    eps > 0 && eps < 1 && graph.IsReadOnlyBy(scale, 1) &&
                    graph.IsReadOnlyBy(norm, 1) && TokensOf(norm->src[0]).data != nullptr;
  return fits ? Ops{norm, scale} : Ops();
}

void TakeL2Norms(const GraphView& graph, const Tensor* net, fusenorm_delta_net_args& args,
                 Ops& ops) {
  const Ops q = L2NormOf(graph, net->src[0]), k = L2NormOf(graph, net->src[1]);
  if (q.empty() || k.empty() || q[0]->op_params[0] != k[0]->op_params[0]) return;
  Ops all = ops;
  all.insert(all.end(), {q[0], q[1], k[0], k[1]});
  graph.Sort(all);
  for (const Tensor* raw : {q[0]->src[0], k[0]->src[0]}) {
    if (!graph.MayReadLate(raw, all) || Overlap(raw, net)) return;
  }
  args.q = TokensOf(q[0]->src[0]);
  args.k = TokensOf(k[0]->src[0]);
  args.l2_eps = Setting<float>(q[0], 0) * static_cast<float>(args.key_dim);
  ops = all;
}

// The op's result is y and then the states. Returns the view of y, if that and `store` are all that
// read it, and `store` copies `kept` states of each sequence to the cache.
const Tensor* OutputBeside(const GraphView& graph, const Tensor* net, const Tensor* store,
                           int64_t kept) {
  const Tensor *v = net->src[2], *given = net->src[5];
  if (store == nullptr || store->op != Op::kCpy || !HasOnly(store, 2, 0) ||
      store->type != ggml.f32 || !IsConstant(store))
    return nullptr;
  const Tensor* states = store->src[0];
  if (!Shows(states, net) || !IsDense(states) ||
      states->data != static_cast<float*>(net->data) + ggml.nelements(v) ||
      store->nb[0] != sizeof(float) || store->ne[0] * v->ne[3] != ggml.nelements(given) ||
      store->ne[1] != v->ne[3] || store->ne[2] != kept || store->ne[3] != 1) {
    return nullptr;
  }
  const Ops readers = graph.ReadersOf(net);
  if (readers.size() != 2) return nullptr;
  const Tensor* y = readers[readers[0] == store ? 1 : 0]->src[0];
  return y->op == Op::kView && y->src[0] == net && y->data == net->data && IsDense(y) &&
                 ggml.are_same_shape(y, v)
             ? y
             : nullptr;
}

}  // namespace

Match MatchDeltaNet(const GraphView& graph, size_t at) {
  Tensor* net = graph.op(at);
  if (net->op != Op::kGatedDeltaNet || !HasOnly(net, 6, 1) || !IsDense(net)) return {};
  const Tensor *q = net->src[0], *k = net->src[1], *v = net->src[2], *decay = net->src[3],
               *beta = net->src[4], *given = net->src[5];
  const int64_t dim = v->ne[0], tokens = v->ne[2], sequences = v->ne[3],
                slots = std::max(Setting<int32_t>(net, 0), 1);
  fusenorm_delta_net_args args = fusenorm_delta_net_args_init(0, v->ne[1], dim);
  args.key_heads = k->ne[1];
  args.q = TokensOf(q), args.k = TokensOf(k), args.v = TokensOf(v), args.decay = TokensOf(decay),
  args.beta = TokensOf(beta);
  const auto present = [](const fusenorm_input& rows) { return rows.data != nullptr; };
  if (!std::ranges::all_of(std::array{args.q, args.k, args.v, args.decay, args.beta}, present) ||
      !ggml.are_same_shape(q, k) || k->ne[0] != dim || k->ne[1] > v->ne[1] || k->ne[2] != tokens ||
      k->ne[3] != sequences || decay->ne[0] != 1 || dim > FUSENORM_WIDEST_DELTA_KEY ||
      !IsDense(given) || tokens == 0 || ggml.nelements(given) != dim * dim * v->ne[1] * sequences ||
      ggml.nelements(net) != ggml.nelements(v) + slots * ggml.nelements(given)) {
    return {};
  }

  Ops ops{net};
  const int64_t kept = std::min(slots, tokens);
  Tensor* store = graph.op(at + 1);
  const Tensor* y = OutputBeside(graph, net, store, kept);
  if (y != nullptr && Overlap(store, given)) y = nullptr;
  if (y != nullptr) ops.push_back(store);
  States states{given, false, static_cast<size_t>(sequences), {}};
  // Slot 0 has the last state, and slot 1 the one before.
  for (int64_t slot = kept - 1; slot >= 0; --slot) {
    const size_t done = tokens - slot, all = ggml.nbytes(given);
    states.stops.push_back(
        y != nullptr
            ? Stop{done, static_cast<char*>(store->data) + slot * store->nb[2], store->nb[1]}
            : Stop{done,
                   static_cast<char*>(net->data) + ggml.nelements(v) * sizeof(float) + slot * all,
                   all / sequences});
  }
  if (Tensor* gather = GatherOf(graph, given, net, sequences)) {
    Ops all = ops;
    all.insert(all.begin(), gather);
    if (graph.MayReadLate(gather->src[0], all))
      ops = all, states.given = gather, states.gathers = true;
  }
  TakeL2Norms(graph, net, args, ops);
  return {std::make_unique<DeltaNet>(args, std::move(states), y != nullptr ? y : net), ops};
}

}  // namespace fusenorm::llama
