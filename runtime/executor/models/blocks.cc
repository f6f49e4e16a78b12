#include "runtime/executor/models/blocks.h"

#include <cmath>

#include "runtime/executor/nodes/add.h"
#include "runtime/executor/nodes/quantize.h"
#include "runtime/executor/nodes/rope.h"

namespace fusenorm {
namespace {

Value SelfAttention(Graph& g, Value x, const AttentionWeights& w) {
  const AttentionShape& shape = w.shape;
  const size_t q_cols = shape.heads * shape.head_dim;
  const size_t kv_cols = shape.kv_heads * shape.head_dim;
  const Value qkv = Multiply(g, x, ProductOp(w.qkv));
  Value q = Norm(g, qkv.Slice(0, q_cols), w.query_norm);
  Value k = Norm(g, qkv.Slice(q_cols, kv_cols), w.key_norm);
  const Value v = qkv.Slice(q_cols + kv_cols, kv_cols);
  if (w.rope_angles) {
    q = g.Apply(RopeOp(shape.heads, shape.head_dim), {q, *w.rope_angles});
    k = g.Apply(RopeOp(shape.kv_heads, shape.head_dim), {k, *w.rope_angles});
  }
  return Multiply(g, g.Apply(AttentionOp(shape), {q, k, v}), ProductOp(w.output));
}

Value FeedForward(Graph& g, Value x, const MlpWeights& w) {
  return Multiply(g, Multiply(g, x, ProductOp(w.up, w.activation)), ProductOp(w.down));
}

}  // namespace

Value Add(Graph& g, Value a, Value b) { return g.Apply(AddOp(), {a, b}); }

Value Multiply(Graph& g, Value x, const ProductOp& op) {
  return g.Apply(op, {IsFloat(op.input_type()) ? x : g.Apply(QuantizeOp(), {x})});
}

Value Norm(Graph& g, Value x, const std::optional<NormWeights>& weights) {
  return weights ? g.Apply(NormOp(*weights, x.cols / weights->cols), {x}) : x;
}

Value PreNormBlock(Graph& g, Value hidden, const BlockWeights& w) {
  const Value attended = SelfAttention(g, Norm(g, hidden, w.attention_norm), w.attention);
  hidden = Add(g, hidden, Norm(g, attended, w.attention_result_norm));
  const Value fed = FeedForward(g, Norm(g, hidden, w.mlp_norm), w.mlp);
  return Add(g, hidden, Norm(g, fed, w.mlp_result_norm));
}

Value PostNormBlock(Graph& g, Value hidden, const BlockWeights& w) {
  hidden = Norm(g, Add(g, hidden, SelfAttention(g, hidden, w.attention)), w.attention_norm);
  return Norm(g, Add(g, hidden, FeedForward(g, hidden, w.mlp)), w.mlp_norm);
}

float InverseRoot(double size) { return static_cast<float>(1 / std::sqrt(size)); }

}  // namespace fusenorm
