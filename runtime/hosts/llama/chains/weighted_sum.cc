// The experts' results times their weights, and the adds that sum them, in one pass with ggml's
// bits.

#include "runtime/hosts/llama/chains/chain.h"

namespace fusenorm::llama {
namespace {

class WeightedSum final : public Chain {
 public:
  WeightedSum(const Tensor* terms, const Tensor* weights, const Tensor* result)
      : Chain(result), terms_{terms, 1, {}}, weights_{weights, 1, {}} {
    for (Source* source : {&terms_, &weights_}) {
      if (Overlap(source->tensor, result)) Stage(*source);
    }
  }

  size_t Shards(size_t threads) const override { return std::min<size_t>(threads, result->ne[1]); }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    const size_t cols = result->ne[0], used = terms_.tensor->ne[1];
    for (auto [token, end] = ShareOfRows(shard, shards); token < end; ++token) {
      const auto* weights = static_cast<const float*>(weights_.From(token * used).data);
      const auto* term = static_cast<const float*>(terms_.From(token * used).data);
      auto* sum = static_cast<float*>(Target(cols, token).data);
      const float first = weights[0];
      for (size_t i = 0; i < cols; ++i) sum[i] = term[i] * first;
      for (size_t k = 1; k < used; ++k) {
        const float weight = weights[k];
        for (size_t i = 0; i < cols; ++i) sum[i] += term[k * cols + i] * weight;
      }
    }
  }

 private:
  Source terms_;    // [cols, used, tokens]
  Source weights_;  // [1, used, tokens]
};

}  // namespace

Match MatchWeightedSum(const GraphView& graph, size_t first) {
  const Tensor* scaled = graph.op(first);
  if (scaled->op != Op::kMul || !HasOnly(scaled, 2, 0)) return {};
  const Tensor *terms = scaled->src[0], *weights = scaled->src[1];
  const int64_t used = scaled->ne[1], tokens = scaled->ne[2];
  if (used < 2 || scaled->ne[3] != 1 || !IsDense(scaled) || !IsDense(terms) || !IsDense(weights) ||
      weights->ne[0] != 1 || weights->ne[1] != used || weights->ne[2] != tokens ||
      Whole(terms) == Whole(weights) || !graph.IsReadOnlyBy(scaled, used)) {
    return {};
  }
  const auto is_term = [&](const Tensor* view, int64_t k) {
    return view->op == Op::kView && view->src[0] == scaled &&
           view->data == static_cast<char*>(scaled->data) + k * scaled->nb[1] &&
           ggml.is_matrix(view) && view->ne[0] == scaled->ne[0] && view->ne[1] == tokens &&
           view->nb[1] == scaled->nb[2];
  };
  const Tensor* sum = nullptr;
  for (int64_t k = 1; k < used; ++k) {
    const Tensor* add = graph.op(first + k);
    if (add == nullptr || add->op != Op::kAdd || !HasOnly(add, 2, 0) || !IsDense(add) ||
        !is_term(add->src[1], k) ||
        !(k == 1 ? is_term(add->src[0], 0) : add->src[0] == sum && graph.IsReadOnlyBy(sum, 1))) {
      return {};
    }
    sum = add;
  }
  return {std::make_unique<WeightedSum>(terms, weights, sum), graph.OpsFrom(first, first + used)};
}

}  // namespace fusenorm::llama
