// [RMSNorm [, multiply],] RoPE, over [head_dim, heads, tokens].

#include "fusenorm/rope.hpp"

#include "runtime/hosts/llama/chains/angles.h"
#include "runtime/hosts/llama/chains/chain.h"
#include "runtime/hosts/llama/chains/norm.h"

namespace fusenorm::llama {
namespace {

class Rope final : public Chain {
 public:
  Rope(const fusenorm_rope_args& args, const Tensor* result) : Chain(result), args_(args) {}

  size_t Shards(size_t threads) const override { return ShardsOfRows(threads); }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    fusenorm_rope_args args = args_;
    args.cos = Input(angles, 2 * args.pairs * sizeof(float));
    args.sin = Input(angles + args.pairs, args.cos.stride);
    args.y = Target(args.heads * args.head_dim);
    RunShard(args, shard, shards);
  }

 private:
  fusenorm_rope_args args_;
};

}  // namespace

Match MatchRope(const GraphView& graph, size_t first) {
  const std::optional<NormOps> norm = NormAt(graph, first);
  const size_t at = norm ? norm->end : first;
  const Tensor* rope = graph.op(at);
  if (rope == nullptr || rope->op != Op::kRope || !HasOnly(rope, 3, 15) ||
      (norm && (rope->src[0] != norm->result || !IsInnerRms(graph, *norm))))
    return {};
  const Tensor* x = norm ? norm->x : rope->src[0];
  const int rotated = RotatedBy(rope), mode = Setting<int32_t>(rope, 2);
  const auto is_leaf = [](const Tensor* tensor) {
    return tensor == nullptr || tensor->op == Op::kNone;
  };
  const size_t head_bytes = x->ne[0] * sizeof(float), row_bytes = x->ne[1] * head_bytes;
  const size_t stride = x->ne[2] == 1 ? row_bytes : x->nb[2];
  if (rotated < 2 || rotated % 2 != 0 || rotated > x->ne[0] || x->type != ggml.f32 ||
      x->nb[0] != sizeof(float) || x->nb[1] != head_bytes || stride < row_bytes || x->ne[3] != 1 ||
      !ggml.is_contiguous(rope) || !is_leaf(rope->src[1]) || !is_leaf(rope->src[2]) ||
      (Overlap(rope, x) && (rope->data != x->data || stride != row_bytes))) {
    return {};
  }
  fusenorm_rope_args args =
      fusenorm_rope_args_init(x->ne[2], x->ne[1], x->ne[0], norm ? norm->args.eps : 0);
  args.pairs = rotated / 2;
  args.interleaved = mode == kNormalRope ? 1 : 0;
  args.no_norm = norm ? 0 : 1;
  args.x = {x->data, FUSENORM_F32, stride};
  if (norm) args.weight = norm->args.weight;
  return {std::make_unique<Rope>(args, rope), graph.OpsFrom(first, at + 1)};
}

}  // namespace fusenorm::llama
