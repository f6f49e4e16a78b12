// A product with its bias and activation, or a gate's, an up projection's and their GLU. Each may
// be of experts. Weights are read where they lie.

#include "fusenorm/product.hpp"

#include <cmath>
#include <string_view>

#include "runtime/hosts/llama/chains/chain.h"
#include "runtime/hosts/llama/chains/linear.h"
#include "runtime/hosts/llama/weight_types.h"

namespace fusenorm::llama {
namespace {

struct Activation {
  fusenorm_function activation = FUSENORM_APPLY_NOTHING;
  float limit = 0;

  explicit operator bool() const { return activation != FUSENORM_APPLY_NOTHING; }
};

// A product's outputs from `first` on, as many as the chain's result has.
struct Part {
  const Linear* linear;
  size_t first = 0;
};

class Product final : public Chain {
 public:
  Product(Part up, Part gate, Activation function, const Tensor* result)
      : Chain(result),
        weights_(MatrixOf(up)),
        x_{up.linear->x, gate.linear != nullptr && gate.linear != up.linear ? 2u : 1u, {}} {
    const Linear& linear = *up.linear;
    args_ = fusenorm_product_args_init(&weights_, ggml.nrows(linear.x));
    args_.bias = BiasOf(up);
    args_.activation = function.activation;
    args_.limit = function.limit;
    args_.narrow = linear.x_type == FUSENORM_BF16 ? 1 : 0;
    if (gate.linear != nullptr) {
      gate_ = MatrixOf(gate);
      args_.gate = &gate_;
      args_.gate_bias = BiasOf(gate);
    }
    if (linear.ids != nullptr) Route(linear, gate.linear);
    // A row that one expert reads gains nothing from a pass of its own, and no product writes Q8_K.
    const bool takes_floats = linear.x_type == FUSENORM_F32 ||
                              (args_.x_for_each_id != 0 && linear.x_type == FUSENORM_Q8_K);
    // ggml may have given the result the memory of x, which it takes to be finished by then.
    if (!takes_floats || !IsFloatRows(linear.x) || Overlap(result, linear.x))
      Stage(x_, args_.x.type = linear.x_type);
    args_.workspace_bytes = WorkspaceBytes(args_, 1);
  }

  Staging StagingAs(fusenorm_type type) const override {
    return type == FUSENORM_Q8_K ? kNever : kInstead;
  }

  size_t Shards(size_t threads) const override {
    // Reading a weight takes as long as using it for several rows.
    const size_t weights = weights_.outputs * weights_.inputs * (args_.gate != nullptr ? 2 : 1) *
                           std::max<size_t>(args_.used, 1);
    return ShardsFor(threads, weights * std::max<size_t>(args_.rows, 8), /*least_work=*/8 << 20);
  }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    fusenorm_product_args args = args_;
    args.x = x_.From(0);
    args.y = Target(weights_.outputs);
    args.workspace = ThreadWorkspace(args.workspace_bytes);
    RunShard(args, shard, shards);
  }

 private:
  fusenorm_matrix MatrixOf(Part part) const {
    const Tensor* weights = part.linear->weights;
    const size_t stride = weights->ne[1] == 1 ? 0 : weights->nb[1];
    const char* first = static_cast<const char*>(weights->data) + part.first * stride;
    return fusenorm_matrix_of(Input(first, *WeightTypeOf(weights->type), stride), result->ne[0],
                              weights->ne[0]);
  }

  static fusenorm_input BiasOf(Part part) {
    const Tensor* bias = part.linear->bias;
    return bias == nullptr ? fusenorm_input{}
                           : Input(static_cast<const float*>(bias->data) + part.first,
                                   bias->ne[0] * sizeof(float));
  }

  void Route(const Linear& up, const Linear* gate) {
    args_.rows = up.ids->ne[1];
    args_.used = up.ids->ne[0];
    args_.ids = static_cast<const int32_t*>(up.ids->data);
    args_.ids_stride = args_.rows == 1 ? 0 : up.ids->nb[1];
    args_.experts = up.weights->ne[2];
    args_.expert_stride = up.weights->nb[2];
    args_.gate_expert_stride = gate != nullptr ? gate->weights->nb[2] : 0;
    args_.x_for_each_id = up.x->ne[1] != 1 ? 1 : 0;
    args_.allows_no_expert = 1;  // llama.cpp marks so the experts that another device computes.
  }

  fusenorm_matrix weights_;
  fusenorm_matrix gate_{};
  Source x_;
  fusenorm_product_args args_{};
};

// Of a unary op or a GLU, or nothing if it is neither or we lack it.
Activation ActivationOf(const Tensor* node, Op kind) {
  struct Names {
    fusenorm_function ours;
    std::string_view unary;
    std::string_view glu;
  };
  constexpr Names kNames[] = {{FUSENORM_APPLY_SILU, "SILU", "SWIGLU"},
                              {FUSENORM_APPLY_RELU, "RELU", "REGLU"},
                              {FUSENORM_APPLY_GELU, "GELU_ERF", "GEGLU_ERF"},
                              {FUSENORM_APPLY_GELU_TANH, "GELU", "GEGLU"},
                              {FUSENORM_APPLY_QUICK_GELU, "GELU_QUICK", "GEGLU_QUICK"}};
  if (node == nullptr || node->op != kind || !IsDense(node) ||
      (kind == Op::kGlu && !IsProven(Kind::kGlu)))
    return {};
  const std::string_view name = ggml.op_desc(node);
  if (name == "SWIGLU_OAI") {
    const auto slope = Setting<float>(node, 2), limit = Setting<float>(node, 3);
    const bool known = IsProven(Kind::kExpertBias) && HasOnly(node, 2, 4) &&
                       Setting<int32_t>(node, 1) == 0 && slope == 1.702f && std::isnormal(limit) &&
                       limit > 0;
    return known ? Activation{FUSENORM_APPLY_CLAMPED_SWIGLU, limit} : Activation{};
  }
  for (const Names& names : kNames) {
    if (name == (kind == Op::kGlu ? names.glu : names.unary) && HasOnly(node, 2, 1))
      return {names.ours};
  }
  return {};
}

// `gate` and the product after it, of the same rows and in either order, and their GLU.
Match MatchGated(const GraphView& graph, size_t first, Linear gate) {
  std::optional<Linear> up = LinearAt(graph, gate.end);
  if (!up) return {};
  const size_t end = up->end + 1;
  const Tensor* glu = graph.op(up->end);
  const Activation function = ActivationOf(glu, Op::kGlu);
  if (!function) return {};
  if (glu->src[0] == up->result) std::swap(gate, *up);
  if (glu->src[0] != gate.result || glu->src[1] != up->result || gate.x != up->x ||
      gate.ids != up->ids || gate.weights->type != up->weights->type || gate.x_type != up->x_type ||
      !ggml.are_same_shape(gate.weights, up->weights) || !graph.IsReadOnlyBy(gate.result, 1) ||
      !graph.IsReadOnlyBy(up->result, 1) || !gate.MayWrite(glu) || !up->MayWrite(glu)) {
    return {};
  }
  return {std::make_unique<Product>(Part{&*up}, Part{&gate}, function, glu),
          graph.OpsFrom(first, end)};
}

// A product whose outputs are the gate's and then the up projection's, and their GLU.
Match MatchHalves(const GraphView& graph, size_t first, const Linear& both) {
  const Tensor *glu = graph.op(both.end), *all = both.result;
  const Activation function = ActivationOf(glu, Op::kGlu);
  if (!function || 2 * glu->ne[0] != all->ne[0] || !both.MayWrite(glu)) return {};
  const size_t half = glu->ne[0];
  const auto is_half = [&](const Tensor* view, size_t from) {
    return view->src[0] == all && view->op == Op::kView &&
           view->data == static_cast<float*>(all->data) + from &&
           std::equal(view->ne + 1, view->ne + 4, all->ne + 1) &&
           std::ranges::equal(view->nb, all->nb);
  };
  if (glu->src[1] == nullptr ? glu->src[0] != all || !graph.IsReadOnlyBy(all, 1)
                             : !is_half(glu->src[0], 0) || !is_half(glu->src[1], half) ||
                                   !graph.IsReadOnlyBy(all, 2)) {
    return {};
  }
  return {std::make_unique<Product>(Part{&both, half}, Part{&both}, function, glu),
          graph.OpsFrom(first, both.end + 1)};
}

}  // namespace

Match MatchProduct(const GraphView& graph, size_t first) {
  const std::optional<Linear> linear = LinearAt(graph, first);
  if (!linear) return {};
  if (Match gated = MatchGated(graph, first, *linear); gated.chain != nullptr) return gated;
  if (Match halves = MatchHalves(graph, first, *linear); halves.chain != nullptr) return halves;
  const Tensor* next = graph.op(linear->end);
  const Activation function = ActivationOf(next, Op::kUnary);
  const bool applies = function && next->src[0] == linear->result &&
                       graph.IsReadOnlyBy(linear->result, 1) && linear->MayWrite(next);
  return {std::make_unique<Product>(Part{&*linear}, Part{}, applies ? function : Activation{},
                                    applies ? next : linear->result),
          graph.OpsFrom(first, linear->end + (applies ? 1 : 0))};
}

}  // namespace fusenorm::llama
