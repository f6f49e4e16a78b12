#include "runtime/hosts/llama/patterns.h"

#include <ggml-impl.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "fusenorm/ggml_nodes.h"
#include "runtime/hosts/llama/weights.h"

namespace fusenorm::llama {
namespace {

// Whether a node has no sources and no settings past those that a pattern reads. A later ggml may
// give an op more, and the op is then ggml's.
bool HasOnly(const ggml_tensor* node, size_t sources, size_t settings) {
  const auto absent = [](auto value) { return !value; };
  return std::ranges::all_of(std::span(node->src).subspan(sources), absent) &&
         std::ranges::all_of(std::span(node->op_params).subspan(settings), absent);
}

// ---- Norms ----

bool IsPlainAdd(const ggml_tensor* node) {
  return node->op == GGML_OP_ADD && IsFloatRows(node) && IsFloatRows(node->src[0]) &&
         IsFloatRows(node->src[1]) && ggml_are_same_shape(node->src[0], node->src[1]);
}

bool IsSameOrApart(const ggml_tensor* a, const ggml_tensor* b) {
  return !Overlap(a, b) || (a->data == b->data && RowsOf(a).stride == RowsOf(b).stride);
}

// norm [, multiply [, add]]. Its args lack x and y.
struct NormChain {
  fusenorm_args args;
  const ggml_tensor* x;
  const ggml_tensor* result;
  size_t end;  // The op after it.
};

std::optional<NormChain> NormAt(const GraphView& graph, size_t first) {
  const ggml_tensor* norm = graph.op(first);
  if (norm == nullptr || (norm->op != GGML_OP_RMS_NORM && norm->op != GGML_OP_NORM) ||
      !HasOnly(norm, 1, 1) || !ggml_is_contiguous(norm)) {
    return std::nullopt;
  }
  NormChain chain{
      fusenorm_args_init(norm->op == GGML_OP_NORM ? FUSENORM_LAYER_NORM : FUSENORM_RMS_NORM,
                         ggml_nrows(norm), norm->ne[0], ggml_get_op_params_f32(norm, 0)),
      norm->src[0], norm, first + 1};
  if (!std::isfinite(chain.args.eps) || chain.args.eps < 0) return std::nullopt;
  const auto take = [&](ggml_op op, fusenorm_input& operand) {
    const ggml_tensor* row = RowOperand(graph.op(chain.end), op, chain.result);
    if (row == nullptr || !graph.IsReadOnlyBy(chain.result, 1)) return;
    operand = RowsOf(row);
    chain.result = graph.op(chain.end++);
  };
  take(GGML_OP_MUL, chain.args.weight);
  take(GGML_OP_ADD, chain.args.bias);
  return chain;
}

// Whether the chain is one that the step after it can take in.
bool IsInnerRms(const GraphView& graph, const NormChain& chain) {
  return chain.args.kind == FUSENORM_RMS_NORM && chain.args.bias.data == nullptr &&
         graph.IsReadOnlyBy(chain.result, 1);
}

// add, norm chain. `inner`, unless null, is the RMSNorm that makes one of the addends.
Match MatchAddNormAfter(const GraphView& graph, size_t first, const NormChain* inner) {
  const size_t at = inner != nullptr ? inner->end : first;
  const ggml_tensor* add = graph.op(at);
  std::optional<NormChain> norm = NormAt(graph, at + 1);
  if (!norm || !IsPlainAdd(add) || norm->x != add) return {};
  fusenorm_args& args = norm->args;
  const ggml_tensor *x = add->src[0], *residual = add->src[1];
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
  return {MakeNorm(args, norm->result), norm->end - first};
}

Match MatchAddNorm(const GraphView& graph, size_t first) {
  return MatchAddNormAfter(graph, first, nullptr);
}

Match MatchNormAddNorm(const GraphView& graph, size_t first) {
  const std::optional<NormChain> inner = NormAt(graph, first);
  return inner && IsInnerRms(graph, *inner) ? MatchAddNormAfter(graph, first, &*inner) : Match{};
}

Match MatchNorm(const GraphView& graph, size_t first) {
  std::optional<NormChain> norm = NormAt(graph, first);
  if (!norm || !IsFloatRows(norm->x) || !IsSameOrApart(norm->result, norm->x)) return {};
  norm->args.x = RowsOf(norm->x);
  return {MakeNorm(norm->args, norm->result), norm->end - first};
}

// [RMSNorm [, multiply],] RoPE, over [head_dim, heads, tokens].
Match MatchRope(const GraphView& graph, size_t first) {
  const std::optional<NormChain> norm = NormAt(graph, first);
  const size_t at = norm ? norm->end : first;
  const ggml_tensor* rope = graph.op(at);
  if (rope == nullptr || rope->op != GGML_OP_ROPE || !HasOnly(rope, 3, 11) ||
      (norm && (rope->src[0] != norm->result || !IsInnerRms(graph, *norm))))
    return {};
  const ggml_tensor* x = norm ? norm->x : rope->src[0];
  const int rotated = ggml_get_op_params_i32(rope, 1), mode = ggml_get_op_params_i32(rope, 2);
  const auto is_leaf = [](const ggml_tensor* tensor) {
    return tensor == nullptr || tensor->op == GGML_OP_NONE;
  };
  const size_t head_bytes = x->ne[0] * sizeof(float), row_bytes = x->ne[1] * head_bytes;
  const size_t stride = x->ne[2] == 1 ? row_bytes : x->nb[2];
  if ((mode != GGML_ROPE_TYPE_NORMAL && mode != GGML_ROPE_TYPE_NEOX) || rotated < 2 ||
      rotated % 2 != 0 || rotated > x->ne[0] || x->type != GGML_TYPE_F32 ||
      x->nb[0] != sizeof(float) || x->nb[1] != head_bytes || stride < row_bytes || x->ne[3] != 1 ||
      !ggml_is_contiguous(rope) || !is_leaf(rope->src[1]) || !is_leaf(rope->src[2]) ||
      (Overlap(rope, x) && (rope->data != x->data || stride != row_bytes))) {
    return {};
  }
  fusenorm_rope_args args =
      fusenorm_rope_args_init(x->ne[2], x->ne[1], x->ne[0], norm ? norm->args.eps : 0);
  args.pairs = rotated / 2;
  args.interleaved = mode == GGML_ROPE_TYPE_NORMAL ? 1 : 0;
  args.no_norm = norm ? 0 : 1;
  args.x = {x->data, FUSENORM_F32, stride};
  if (norm) args.weight = norm->args.weight;
  return {MakeRope(args, rope), at + 1 - first};
}

// ---- Products ----

const fusenorm_matrix* PackedSourceOf(const ggml_tensor* node, ggml_op op) {
  if (node == nullptr || node->op != op || !CanReadPacked(node)) return nullptr;
  const Weights* weights = WeightsOf(node->src[0]);
  return weights != nullptr && weights->layout == Weights::kPacked ? &weights->matrix : nullptr;
}

// A product, with its bias if that follows.
struct Linear {
  const fusenorm_matrix* weights;
  const ggml_tensor* x;
  const ggml_tensor* bias;
  const ggml_tensor* result;
  size_t end;  // The op after it.
};

std::optional<Linear> LinearAt(const GraphView& graph, size_t first) {
  const ggml_tensor* node = graph.op(first);
  const fusenorm_matrix* weights = PackedSourceOf(node, GGML_OP_MUL_MAT);
  if (weights == nullptr) return std::nullopt;
  const ggml_tensor* bias = RowOperand(graph.op(first + 1), GGML_OP_ADD, node);
  if (bias == nullptr || !graph.IsReadOnlyBy(node, 1))
    return {{weights, node->src[1], nullptr, node, first + 1}};
  return {{weights, node->src[1], bias, graph.op(first + 1), first + 2}};
}

fusenorm_product_args ArgsOf(const Linear& linear) {
  fusenorm_product_args args = fusenorm_product_args_init(linear.weights, ggml_nrows(linear.x));
  args.bias = RowsOf(linear.bias);
  return args;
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

// Two products of the same rows, in either order, and their GLU.
Match MatchGated(const GraphView& graph, size_t first) {
  std::optional<Linear> gate = LinearAt(graph, first);
  std::optional<Linear> up = gate ? LinearAt(graph, gate->end) : std::nullopt;
  if (!gate || !up) return {};
  const size_t end = up->end + 1;
  const ggml_tensor* glu = graph.op(up->end);
  if (FunctionOf(glu) == FUSENORM_APPLY_NOTHING || glu->op != GGML_OP_GLU) return {};
  if (glu->src[0] == up->result) std::swap(*gate, *up);
  if (glu->src[0] != gate->result || glu->src[1] != up->result || gate->x != up->x ||
      gate->weights->type != up->weights->type || !graph.IsReadOnlyBy(gate->result, 1) ||
      !graph.IsReadOnlyBy(up->result, 1)) {
    return {};
  }
  fusenorm_product_args args = ArgsOf(*up);
  args.gate = gate->weights;
  args.gate_bias = RowsOf(gate->bias);
  args.activation = FunctionOf(glu);
  return {MakeProduct(args, up->x, glu), end - first};
}

// product [, bias] [, activation]
Match MatchProduct(const GraphView& graph, size_t first) {
  const std::optional<Linear> linear = LinearAt(graph, first);
  if (!linear) return {};
  fusenorm_product_args args = ArgsOf(*linear);
  const ggml_tensor* next = graph.op(linear->end);
  if (FunctionOf(next) == FUSENORM_APPLY_NOTHING || next->op != GGML_OP_UNARY ||
      next->src[0] != linear->result || !graph.IsReadOnlyBy(linear->result, 1)) {
    return {MakeProduct(args, linear->x, linear->result), linear->end - first};
  }
  args.activation = FunctionOf(next);
  return {MakeProduct(args, linear->x, next), linear->end + 1 - first};
}

Match MatchLookUp(const GraphView& graph, size_t first) {
  const fusenorm_matrix* table = PackedSourceOf(graph.op(first), GGML_OP_GET_ROWS);
  return table == nullptr ? Match{} : Match{MakeLookUp(table, graph.op(first)), 1};
}

// ---- Attention ----

// ggml's are [head_dim, tokens, heads, sequences].
bool IsHeads(const ggml_tensor* tensor) {
  if (fusenorm_ggml_is_float(tensor) == 0 || tensor->nb[0] != ggml_type_size(tensor->type))
    return false;
  const size_t head = tensor->ne[0] * tensor->nb[0];
  const int inner = tensor->nb[1] < tensor->nb[2] ? 1 : 2;
  return tensor->nb[inner] >= head &&
         (tensor->ne[3 - inner] == 1 ||
          tensor->nb[3 - inner] >= (tensor->ne[inner] - 1) * tensor->nb[inner] + head);
}

const char* SliceOf(const ggml_tensor* tensor, int axis, int64_t index) {
  return static_cast<const char*>(tensor->data) + index * tensor->nb[axis];
}

Match MatchAttention(const GraphView& graph, size_t first) {
  const ggml_tensor* node = graph.op(first);
  // Settings 3 and 4 are hints: a precision, which float32 meets, and a bound on the keys seen.
  if (node->op != GGML_OP_FLASH_ATTN_EXT || !HasOnly(node, 6, 5)) return {};
  const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
  const ggml_tensor *sinks = node->src[4], *indices = node->src[5];
  const float scale = ggml_get_op_params_f32(node, 0), alibi = ggml_get_op_params_f32(node, 1);
  const float cap = ggml_get_op_params_f32(node, 2);
  if (!IsHeads(q) || !IsHeads(k) || !IsHeads(v) || !ggml_are_same_shape(k, v) || ggml_is_empty(k) ||
      sinks != nullptr || alibi != 0 || !std::isnormal(scale) ||
      !(cap == 0 || (std::isnormal(cap) && cap > 0)) || node->type != GGML_TYPE_F32 ||
      !ggml_is_contiguous(node) ||
      (mask != nullptr &&
       (fusenorm_ggml_is_float(mask) == 0 || mask->ne[2] != 1 || !ggml_is_contiguous(mask))) ||
      (indices != nullptr && (mask == nullptr || !ggml_is_contiguous_rows(indices)))) {
    return {};
  }
  std::vector<fusenorm_attention_args> calls;
  for (int64_t sequence = 0; sequence < q->ne[3]; ++sequence) {
    const auto heads = [&](const ggml_tensor* tensor) {
      return fusenorm_heads{SliceOf(tensor, 3, sequence / (q->ne[3] / tensor->ne[3])),
                            static_cast<fusenorm_type>(fusenorm_ggml_type(tensor->type)),
                            tensor->nb[1], tensor->nb[2]};
    };
    fusenorm_attention_args args =
        fusenorm_attention_args_init(q->ne[1], k->ne[1], q->ne[2], q->ne[0]);
    args.kv_heads = k->ne[2];
    args.scale = scale;
    args.soft_cap = cap;
    args.q = heads(q);
    args.k = heads(k);
    args.v = heads(v);
    if (mask != nullptr) {
      args.mask = {SliceOf(mask, 3, sequence % mask->ne[3]),
                   static_cast<fusenorm_type>(fusenorm_ggml_type(mask->type)), mask->nb[1]};
    }
    if (indices != nullptr) {
      args.key_indices = reinterpret_cast<const int32_t*>(SliceOf(indices, 1, sequence));
      args.stored_tokens = args.keys;
      args.keys = indices->ne[0];
    }
    calls.push_back(args);
  }
  return {MakeAttention(std::move(calls), node), 1};
}

}  // namespace

bool CanReadPacked(const ggml_tensor* node) {
  const ggml_tensor* other = node->src[1];
  if ((node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_GET_ROWS) ||
      node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node) || !IsPackable(node->src[0])) {
    return false;
  }
  if (node->op == GGML_OP_GET_ROWS) return ggml_is_contiguous(other) && HasOnly(node, 2, 0);
  // Setting 0 is the sums' precision, which float32 meets; 3 is the least that x may be rounded to.
  const ggml_prec rounding = ggml_prec_get_src(node, 1);
  return other->type == GGML_TYPE_F32 && other->nb[0] == sizeof(float) &&
         (other->ne[1] == 1 || other->nb[1] >= other->ne[0] * sizeof(float)) &&
         ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE && HasOnly(node, 2, 4) &&
         (rounding == GGML_PREC_UNDEFINED || rounding >= GGML_PREC_Q8);
}

Match MatchAt(const GraphView& graph, size_t first) {
  for (const auto pattern : {MatchNormAddNorm, MatchAddNorm, MatchRope, MatchNorm, MatchGated,
                             MatchProduct, MatchLookUp, MatchAttention}) {
    if (Match match = pattern(graph, first); match.step != nullptr) return match;
  }
  return {};
}

}  // namespace fusenorm::llama
