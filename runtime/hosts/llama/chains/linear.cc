#include "runtime/hosts/llama/chains/linear.h"

#include <ggml-impl.h>

#include "fusenorm/product.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/weight_types.h"

namespace fusenorm::llama {
namespace {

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

bool HasRows(const ggml_tensor* tensor) {
  return tensor->nb[0] == ggml_type_size(tensor->type) &&
         (tensor->ne[1] == 1 || tensor->nb[1] >= ggml_row_size(tensor->type, tensor->ne[0]));
}

// Weights of [inputs, outputs, experts], x of [inputs, 1 or used, tokens], and ids of [used,
// tokens].
bool AreExperts(const ggml_tensor* op) {
  const ggml_tensor *weights = op->src[0], *x = op->src[1], *ids = op->src[2];
  return HasOnly(op, 3, 4) && weights->ne[2] <= FUSENORM_MOST_EXPERTS &&
         weights->nb[2] >= weights->ne[1] * weights->nb[1] && HasRows(ids) &&
         (x->ne[1] == 1 || x->ne[1] == ids->ne[0]);
}

// A row for each expert.
const ggml_tensor* BiasOfExperts(const ggml_tensor* add, const ggml_tensor* product) {
  if (add == nullptr || add->op != GGML_OP_ADD_ID || !HasOnly(add, 3, 0) ||
      add->src[0] != product || add->src[2] != product->src[2] || !IsDense(add))
    return nullptr;
  const ggml_tensor* bias = add->src[1];
  return IsConstant(bias) && IsDense(bias) && ggml_nrows(bias) == product->src[0]->ne[2] &&
                 !Overlap(bias, add)
             ? bias
             : nullptr;
}

}  // namespace

bool IsOurProduct(const ggml_tensor* op) {
  const bool dense = op->op == GGML_OP_MUL_MAT;
  if ((!dense && op->op != GGML_OP_MUL_MAT_ID) || !IsDense(op)) return false;
  const ggml_tensor *weights = op->src[0], *x = op->src[1];
  // With fewer outputs, most of a tile would be padding, and ggml's dot products are faster.
  constexpr int64_t kLeastFloatOutputs = 16;
  // Setting 0 is the sums' precision, which float32 meets; 3 is the least that x may be rounded to.
  return (dense ? ggml_is_matrix(weights) && HasOnly(op, 2, 4) : AreExperts(op)) &&
         WeightTypeOf(weights->type) && !ggml_is_empty(weights) && HasRows(weights) &&
         (ggml_is_quantized(weights->type) || weights->ne[1] >= kLeastFloatOutputs) &&
         x->type == GGML_TYPE_F32 && HasRows(x) &&
         ggml_get_op_params_i32(op, 1) == GGML_HINT_NONE && InputTypeOf(op) &&
         !GgmlHasMatrixInstructions();
}

std::optional<Linear> LinearAt(const GraphView& graph, size_t first) {
  const ggml_tensor *op = graph.op(first), *add = graph.op(first + 1);
  if (op == nullptr || !IsOurProduct(op) || !ArePlainRows(op->src[0])) return std::nullopt;
  Linear linear{op->src[0], op->src[1], op->src[2], *InputTypeOf(op), nullptr, op, first + 1};
  const ggml_tensor* bias =
      linear.ids != nullptr ? BiasOfExperts(add, op) : RowOperand(add, GGML_OP_ADD, op);
  if (bias != nullptr && graph.IsReadOnlyBy(op, 1) && linear.MayWrite(add)) {
    linear.bias = bias;
    linear.result = graph.op(linear.end++);
  }
  return linear;
}

}  // namespace fusenorm::llama
