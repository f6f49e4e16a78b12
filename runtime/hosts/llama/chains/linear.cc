#include "runtime/hosts/llama/chains/linear.h"

#include "fusenorm/product.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/weight_types.h"

namespace fusenorm::llama {
namespace {

// As ggml would round x for these weights, unless the op forbids that. It has no finer type for
// quantized ones.
std::optional<fusenorm_type> InputTypeOf(const Tensor* op) {
  const auto allows = [least = Setting<int32_t>(op, 3)](int precision) {
    return least == 0 || least >= precision;
  };
  const TypeNumber type = op->src[0]->type;
  if (!ggml.is_quantized(type))
    return type == ggml.bf16 && allows(kBf16Precision) ? FUSENORM_BF16 : FUSENORM_F32;
  if (!allows(kQ8Precision)) return std::nullopt;
  return ggml.blck_size(type) == ggml.blck_size(ggml.q4_k) ? FUSENORM_Q8_K : FUSENORM_Q8_0;
}

// Not so if they were loaded before the plug-in was, and ggml has repacked them.
bool ArePlainRows(const Tensor* weights) {
  Buffer* buffer = Whole(weights)->buffer;
  return (buffer == nullptr || ggml.backend_buffer_is_host(buffer)) &&
         Whole(weights)->extra == nullptr;
}

bool HasRows(const Tensor* tensor) {
  return tensor->nb[0] == ggml.type_size(tensor->type) &&
         (tensor->ne[1] == 1 || tensor->nb[1] >= ggml.row_size(tensor->type, tensor->ne[0]));
}

// Weights of [inputs, outputs, experts], x of [inputs, 1 or used, tokens], and ids of [used,
// tokens].
bool AreExperts(const Tensor* op) {
  const Tensor *weights = op->src[0], *x = op->src[1], *ids = op->src[2];
  return IsProven(Kind::kExperts) && HasOnly(op, 3, 4) && weights->ne[2] <= FUSENORM_MOST_EXPERTS &&
         weights->nb[2] >= weights->ne[1] * weights->nb[1] && HasRows(ids) &&
         (x->ne[1] == 1 || x->ne[1] == ids->ne[0]);
}

// A row for each expert.
const Tensor* BiasOfExperts(const Tensor* add, const Tensor* product) {
  if (!IsProven(Kind::kExpertBias) || add == nullptr || add->op != Op::kAddId ||
      !HasOnly(add, 3, 0) || add->src[0] != product || add->src[2] != product->src[2] ||
      !IsDense(add))
    return nullptr;
  const Tensor* bias = add->src[1];
  return IsConstant(bias) && IsDense(bias) && ggml.nrows(bias) == product->src[0]->ne[2] &&
                 !Overlap(bias, add)
             ? bias
             : nullptr;
}

}  // namespace

bool IsOurProduct(const Tensor* op) {
  const bool dense = op->op == Op::kMulMat;
  if ((!dense && op->op != Op::kMulMatId) || !IsProven(Kind::kProduct) || !IsDense(op))
    return false;
  const Tensor *weights = op->src[0], *x = op->src[1];
  const std::optional<fusenorm_type> type = WeightTypeOf(weights->type);
  // With fewer outputs, most of a tile would be padding, and ggml's dot products are faster.
  constexpr int64_t kLeastFloatOutputs = 16;
  // Setting 0 is the sums' precision, which float32 meets; 3 is the least that x may be rounded to.
  return (dense ? ggml.is_matrix(weights) && HasOnly(op, 2, 4) : AreExperts(op)) && type &&
         IsAheadOfGgml(*type) && !ggml.is_empty(weights) && HasRows(weights) &&
         (ggml.is_quantized(weights->type) || weights->ne[1] >= kLeastFloatOutputs) &&
         x->type == ggml.f32 && HasRows(x) && Setting<int32_t>(op, 1) == 0 &&
         Setting<int32_t>(op, 2) == 0 && InputTypeOf(op);
}

std::optional<Linear> LinearAt(const GraphView& graph, size_t first) {
  const Tensor *op = graph.op(first), *add = graph.op(first + 1);
  if (op == nullptr || !IsOurProduct(op) || !ArePlainRows(op->src[0])) return std::nullopt;
  Linear linear{op->src[0], op->src[1], op->src[2], *InputTypeOf(op), nullptr, op, first + 1};
  const Tensor* bias =
      linear.ids != nullptr ? BiasOfExperts(add, op) : RowOperand(add, Op::kAdd, op);
  if (bias != nullptr && graph.IsReadOnlyBy(op, 1) && linear.MayWrite(add)) {
    linear.bias = bias;
    linear.result = graph.op(linear.end++);
  }
  return linear;
}

}  // namespace fusenorm::llama
