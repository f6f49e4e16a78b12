// A product with its bias and activation, or two and their GLU. Weights are read where they lie.

#include "fusenorm/product.hpp"

#include <ggml-impl.h>

#include <optional>

#include "runtime/hosts/llama/chains/chain.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/weight_types.h"

namespace fusenorm::llama {
namespace {

// A product, with its bias if that follows.
struct Linear {
  const ggml_tensor* weights;
  const ggml_tensor* x;
  fusenorm_type x_type;  // What it is multiplied as.
  const ggml_tensor* bias;
  const ggml_tensor* result;
  size_t end;  // The op after it.
};

fusenorm_matrix MatrixOf(const ggml_tensor* weights) {
  const size_t stride = weights->ne[1] == 1 ? 0 : weights->nb[1];
  return fusenorm_matrix_of(Input(weights->data, *WeightTypeOf(weights->type), stride),
                            weights->ne[1], weights->ne[0]);
}

class Product final : public Chain {
 public:
  Product(const Linear& up, const Linear* gate, fusenorm_function activation,
          const ggml_tensor* result)
      : Chain(result),
        weights_(MatrixOf(up.weights)),
        args_(fusenorm_product_args_init(&weights_, ggml_nrows(up.x))) {
    args_.bias = RowsOf(up.bias);
    args_.activation = activation;
    args_.narrow = up.x_type == FUSENORM_BF16 ? 1 : 0;
    if (gate != nullptr) {
      gate_ = MatrixOf(gate->weights);
      args_.gate = &gate_;
      args_.gate_bias = RowsOf(gate->bias);
    }
    // ggml may have given the result the memory of x, which it takes to be finished by then.
    if (up.x_type == FUSENORM_F32 && IsFloatRows(up.x) && !Overlap(result, up.x)) {
      args_.x = RowsOf(up.x);
    } else {
      x = up.x;
      args_.x.type = staged_x.type = up.x_type;
    }
    args_.workspace_bytes = WorkspaceBytes(args_, 1);
  }

  Staging StagingAs(fusenorm_type type) const override {
    return type == FUSENORM_Q8_K ? kNever : kInstead;
  }

  size_t Shards(size_t threads) const override {
    // Reading a weight takes as long as using it for several rows.
    const size_t weights = weights_.outputs * weights_.inputs * (args_.gate != nullptr ? 2 : 1);
    return ShardsFor(threads, weights * std::max<size_t>(args_.rows, 8), /*least_work=*/8 << 20);
  }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    fusenorm_product_args args = args_;
    if (x != nullptr) args.x.data = staged_x.memory->data();
    args.y = Target(weights_.outputs);
    args.workspace = ThreadWorkspace(args.workspace_bytes);
    RunShard(args, shard, shards);
  }

 private:
  fusenorm_matrix weights_;
  fusenorm_matrix gate_{};
  fusenorm_product_args args_;
};

// As ggml would round x for these weights, unless the op forbids that. It has no finer type for
// quantized ones.
std::optional<fusenorm_type> InputTypeOf(const ggml_tensor* op) {
  const ggml_prec least = ggml_prec_get_src(op, 1);
  const auto allows = [&](ggml_prec precision) {
    return least == GGML_PREC_UNDEFINED || least >= precision;
  };
  const ggml_type type = op->src[0]->type;
  if (!ggml_is_quantized(type))
    return type == GGML_TYPE_BF16 && allows(GGML_PREC_BF16) ? FUSENORM_BF16 : FUSENORM_F32;
  if (!allows(GGML_PREC_Q8)) return std::nullopt;
  return ggml_blck_size(type) == ggml_blck_size(GGML_TYPE_Q8_K) ? FUSENORM_Q8_K : FUSENORM_Q8_0;
}

// Not so if they were loaded before the plug-in was, and ggml has repacked them.
bool ArePlainRows(const ggml_tensor* weights) {
  ggml_backend_buffer_t buffer = Whole(weights)->buffer;
  return (buffer == nullptr || ggml_backend_buffer_is_host(buffer)) &&
         Whole(weights)->extra == nullptr;
}

std::optional<Linear> LinearAt(const GraphView& graph, size_t first) {
  const ggml_tensor* op = graph.op(first);
  if (op == nullptr || !IsOurProduct(op) || !ArePlainRows(op->src[0])) return std::nullopt;
  Linear linear{op->src[0], op->src[1], *InputTypeOf(op), nullptr, op, first + 1};
  const ggml_tensor* bias = RowOperand(graph.op(first + 1), GGML_OP_ADD, op);
  if (bias != nullptr && graph.IsReadOnlyBy(op, 1) &&
      !Overlap(graph.op(first + 1), linear.weights)) {
    linear.bias = bias;
    linear.result = graph.op(linear.end++);
  }
  return linear;
}

// Of a unary op or a GLU, or nothing if it is neither or we lack it.
fusenorm_function FunctionOf(const ggml_tensor* node) {
  struct Names {
    fusenorm_function ours;
    ggml_unary_op unary;
    ggml_glu_op glu;
  };
  constexpr Names kNames[] = {
      {FUSENORM_APPLY_SILU, GGML_UNARY_OP_SILU, GGML_GLU_OP_SWIGLU},
      {FUSENORM_APPLY_RELU, GGML_UNARY_OP_RELU, GGML_GLU_OP_REGLU},
      {FUSENORM_APPLY_GELU, GGML_UNARY_OP_GELU_ERF, GGML_GLU_OP_GEGLU_ERF},
      {FUSENORM_APPLY_GELU_TANH, GGML_UNARY_OP_GELU, GGML_GLU_OP_GEGLU},
      {FUSENORM_APPLY_QUICK_GELU, GGML_UNARY_OP_GELU_QUICK, GGML_GLU_OP_GEGLU_QUICK}};
  if (node == nullptr || node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node) ||
      !HasOnly(node, 2, 1)) {
    return FUSENORM_APPLY_NOTHING;
  }
  for (const Names& names : kNames) {
    if ((node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == names.unary) ||
        (node->op == GGML_OP_GLU && ggml_get_glu_op(node) == names.glu)) {
      return names.ours;
    }
  }
  return FUSENORM_APPLY_NOTHING;
}

// `gate` and the product after it, of the same rows and in either order, and their GLU.
Match MatchGated(const GraphView& graph, size_t first, Linear gate) {
  std::optional<Linear> up = LinearAt(graph, gate.end);
  if (!up) return {};
  const size_t end = up->end + 1;
  const ggml_tensor* glu = graph.op(up->end);
  if (FunctionOf(glu) == FUSENORM_APPLY_NOTHING || glu->op != GGML_OP_GLU) return {};
  if (glu->src[0] == up->result) std::swap(gate, *up);
  if (glu->src[0] != gate.result || glu->src[1] != up->result || gate.x != up->x ||
      gate.weights->type != up->weights->type || gate.x_type != up->x_type ||
      !graph.IsReadOnlyBy(gate.result, 1) || !graph.IsReadOnlyBy(up->result, 1) ||
      Overlap(glu, gate.weights) || Overlap(glu, up->weights)) {
    return {};
  }
  return {std::make_unique<Product>(*up, &gate, FunctionOf(glu), glu), end - first};
}

}  // namespace

bool IsOurProduct(const ggml_tensor* op) {
  if (op->op != GGML_OP_MUL_MAT || op->type != GGML_TYPE_F32 || !ggml_is_contiguous(op))
    return false;
  const ggml_tensor *weights = op->src[0], *x = op->src[1];
  const auto has_rows = [](const ggml_tensor* tensor) {
    return tensor->nb[0] == ggml_type_size(tensor->type) &&
           (tensor->ne[1] == 1 || tensor->nb[1] >= ggml_row_size(tensor->type, tensor->ne[0]));
  };
  // With fewer outputs, most of a tile would be padding, and ggml's dot products are faster.
  constexpr int64_t kLeastFloatOutputs = 16;
  // Setting 0 is the sums' precision, which float32 meets; 3 is the least that x may be rounded to.
  return WeightTypeOf(weights->type) && ggml_is_matrix(weights) && !ggml_is_empty(weights) &&
         has_rows(weights) &&
         (ggml_is_quantized(weights->type) || weights->ne[1] >= kLeastFloatOutputs) &&
         x->type == GGML_TYPE_F32 && has_rows(x) &&
         ggml_get_op_params_i32(op, 1) == GGML_HINT_NONE && HasOnly(op, 2, 4) && InputTypeOf(op) &&
         !GgmlHasMatrixInstructions();
}

Match MatchProduct(const GraphView& graph, size_t first) {
  const std::optional<Linear> linear = LinearAt(graph, first);
  if (!linear) return {};
  if (Match gated = MatchGated(graph, first, *linear); gated.chain != nullptr) return gated;
  const ggml_tensor* next = graph.op(linear->end);
  if (FunctionOf(next) == FUSENORM_APPLY_NOTHING || next->op != GGML_OP_UNARY ||
      next->src[0] != linear->result || !graph.IsReadOnlyBy(linear->result, 1) ||
      Overlap(next, linear->weights)) {
    return {std::make_unique<Product>(*linear, nullptr, FUSENORM_APPLY_NOTHING, linear->result),
            linear->end - first};
  }
  return {std::make_unique<Product>(*linear, nullptr, FunctionOf(next), next),
          linear->end + 1 - first};
}

}  // namespace fusenorm::llama
