// A norm with its weight and bias, the add before it, and the RMSNorm before that add.

#include "runtime/hosts/llama/chains/norm.h"

#include <cmath>

#include "fusenorm/product.h"
#include "runtime/hosts/llama/chains/chain.h"

namespace fusenorm::llama {
namespace {

template <class Operand>
Operand From(Operand operand, size_t row) {
  if (operand.data != nullptr) {
    operand.data =
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(operand.data) + row * operand.stride);
  }
  return operand;
}

class Norm final : public Chain {
 public:
  Norm(const fusenorm_args& args, const Tensor* result) : Chain(result), args_(args) {}

  Staging StagingAs(fusenorm_type /*type*/) const override { return kInsteadOrAsWell; }
  size_t Shards(size_t threads) const override { return ShardsOfRows(threads); }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    const auto [begin, end] = ShareOfRows(shard, shards);
    const bool both = writes_floats && staged_result.memory != nullptr;
    // Then each row group is staged while the first-level cache holds it.
    const size_t group = both ? 4096 / args_.cols + 1 : end - begin;
    for (size_t first = begin; first < end; first += group) {
      fusenorm_args args = args_;
      args.rows = std::min(group, end - first);
      args.x = From(args.x, first);
      args.residual = From(args.residual, first);
      args.sum = From(args.sum, first);
      args.y = Target(args.cols, first);
      if (args_.rows == 1) {
        if (!lone_row_) lone_row_ = Prepare(args);
        fusenorm::Run(*lone_row_, args.x.data, args.residual.data, args.sum.data, args.y.data);
      } else {
        fusenorm::Run(args);
      }
      if (!both) continue;
      Check(fusenorm_convert(args.rows, args.cols, Input(args.y.data, FUSENORM_F32),
                             staged_result.From(first, args.cols), nullptr));
    }
  }

 private:
  fusenorm_args args_;
  mutable std::optional<fusenorm_prepared> lone_row_;  // It is one shard, and so on one thread.
};

bool IsPlainAdd(const Tensor* node) {
  return node->op == Op::kAdd && IsFloatRows(node) && IsFloatRows(node->src[0]) &&
         IsFloatRows(node->src[1]) && ggml.are_same_shape(node->src[0], node->src[1]);
}

// add, norm. `inner`, unless null, is the RMSNorm that makes one of the addends.
Match MatchAddNormAfter(const GraphView& graph, size_t first, const NormOps* inner) {
  const size_t at = inner != nullptr ? inner->end : first;
  const Tensor* add = graph.op(at);
  std::optional<NormOps> norm = NormAt(graph, at + 1);
  if (!norm || !IsPlainAdd(add) || norm->x != add) return {};
  fusenorm_args& args = norm->args;
  const Tensor *x = add->src[0], *residual = add->src[1];
  if (inner != nullptr) {
    if (residual == inner->result) std::swap(x, residual);
    if (x != inner->result || inner->args.eps != args.eps || !IsFloatRows(inner->x)) return {};
    x = inner->x;
    args.x_norm = 1;
    args.x_weight = inner->args.weight;
    if (args.x_weight.data != nullptr &&
        (Overlap(inner->result->src[1], add) || Overlap(inner->result->src[1], norm->result)))
      return {};
  }
  // ggml may have given a result the memory of an input that it takes to be finished by then.
  if (!IsSameOrApart(norm->result, x) || !IsSameOrApart(norm->result, residual)) return {};
  args.x = RowsOf(x);
  args.residual = RowsOf(residual);
  if (!graph.IsReadOnlyBy(add, 1)) {
    if (Overlap(add, norm->result) || !IsSameOrApart(add, x) || !IsSameOrApart(add, residual))
      return {};
    args.sum = {add->data, FUSENORM_F32, RowsOf(add).stride};
  }
  return {std::make_unique<Norm>(args, norm->result), graph.OpsFrom(first, norm->end)};
}

}  // namespace

std::optional<NormOps> NormAt(const GraphView& graph, size_t first) {
  const Tensor* norm = graph.op(first);
  if (norm == nullptr || !IsProven(Kind::kNorm) ||
      (norm->op != Op::kRmsNorm && norm->op != Op::kNorm) || !HasOnly(norm, 1, 1) ||
      !ggml.is_contiguous(norm)) {
    return std::nullopt;
  }
  NormOps ops{fusenorm_args_init(norm->op == Op::kNorm ? FUSENORM_LAYER_NORM : FUSENORM_RMS_NORM,
                                 ggml.nrows(norm), norm->ne[0], Setting<float>(norm, 0)),
              norm->src[0], norm, first + 1};
  if (!std::isfinite(ops.args.eps) || ops.args.eps < 0) return std::nullopt;
  const auto take = [&](Op op, fusenorm_input& operand) {
    const Tensor* row = RowOperand(graph.op(ops.end), op, ops.result);
    if (row == nullptr || !graph.IsReadOnlyBy(ops.result, 1)) return;
    operand = RowsOf(row);
    ops.result = graph.op(ops.end++);
  };
  take(Op::kMul, ops.args.weight);
  take(Op::kAdd, ops.args.bias);
  return ops;
}

bool IsInnerRms(const GraphView& graph, const NormOps& norm) {
  return norm.args.kind == FUSENORM_RMS_NORM && norm.args.bias.data == nullptr &&
         graph.IsReadOnlyBy(norm.result, 1);
}

Match MatchNorm(const GraphView& graph, size_t first) {
  std::optional<NormOps> norm = NormAt(graph, first);
  if (!norm) return MatchAddNormAfter(graph, first, nullptr);
  if (IsInnerRms(graph, *norm)) {
    if (Match match = MatchAddNormAfter(graph, first, &*norm); match.chain != nullptr) return match;
  }
  if (!IsFloatRows(norm->x) || !IsSameOrApart(norm->result, norm->x)) return {};
  norm->args.x = RowsOf(norm->x);
  return {std::make_unique<Norm>(norm->args, norm->result), graph.OpsFrom(first, norm->end)};
}

}  // namespace fusenorm::llama
