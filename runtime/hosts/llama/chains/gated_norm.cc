// An RMSNorm times the SiLU of a gate, whose product usually lies between the two.

#include "runtime/hosts/llama/chains/chain.h"
#include "runtime/hosts/llama/chains/norm.h"

namespace fusenorm::llama {
namespace {

class GatedNorm final : public Chain {
 public:
  GatedNorm(const GraphView& graph, const NormOps& norm, const Tensor* gate, const Ops& ops)
      : Chain(ops.back()), args_(norm.args), x_{norm.x, 1, {}}, gate_{gate, 1, {}} {
    for (Source* source : {&x_, &gate_}) {
      if (!graph.MayReadLate(source->tensor, ops) || !IsSameOrApart(source->tensor, result))
        Stage(*source);
    }
  }

  Staging StagingAs(fusenorm_type /*type*/) const override { return kInstead; }
  size_t Shards(size_t threads) const override { return ShardsOfRows(threads); }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    const auto [begin, end] = ShareOfRows(shard, shards);
    fusenorm_args args = args_;
    args.rows = end - begin;
    args.x = x_.From(begin);
    args.gate = gate_.From(begin);
    args.y = Target(args.cols, begin);
    fusenorm::Run(args);
  }

 private:
  fusenorm_args args_;
  Source x_;
  Source gate_;
};

}  // namespace

Match MatchGatedNorm(const GraphView& graph, size_t at) {
  const std::optional<NormOps> norm = NormAt(graph, at);
  if (!norm || !IsInnerRms(graph, *norm) || !IsFloatRows(norm->x)) return {};
  Tensor* product = graph.Free(graph.ReadersOf(norm->result)[0], Op::kMul);
  if (product == nullptr || product->src[0] != norm->result || !HasOnly(product, 2, 0) ||
      !IsDense(product))
    return {};
  Tensor* silu = graph.Free(product->src[1], Op::kUnary);
  if (!IsSilu(silu) || !graph.IsReadOnlyBy(silu, 1) || !ggml.are_same_shape(silu, product) ||
      !IsFloatRows(silu->src[0]) || Whole(silu->src[0]) == Whole(norm->x) ||
      (norm->args.weight.data != nullptr && Overlap(norm->result->src[1], product))) {
    return {};
  }
  Ops ops = graph.OpsFrom(at, norm->end);
  ops.insert(ops.end(), {silu, product});
  graph.Sort(ops);
  return {std::make_unique<GatedNorm>(graph, *norm, silu->src[0], ops), ops};
}

}  // namespace fusenorm::llama
