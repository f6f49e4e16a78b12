#include "runtime/hosts/llama/chains/attention.h"

#include <bit>
#include <cmath>

#include "fusenorm/attention.hpp"
#include "runtime/hosts/llama/weight_types.h"

namespace fusenorm::llama {
namespace {

bool IsHeads(const Tensor* tensor) {
  if (!WeightTypeOf(tensor->type) || ggml.blck_size(tensor->type) > 32 ||
      tensor->nb[0] != ggml.type_size(tensor->type))
    return false;
  const size_t head = ggml.row_size(tensor->type, tensor->ne[0]);
  const int inner = tensor->nb[1] < tensor->nb[2] ? 1 : 2;
  return tensor->nb[inner] >= head &&
         (tensor->ne[3 - inner] == 1 ||
          tensor->nb[3 - inner] >= (tensor->ne[inner] - 1) * tensor->nb[inner] + head);
}

// ALiBi's, as in its paper: a geometric series, and for heads past a power of two, terms between.
std::vector<float> SlopesOf(size_t heads, float most_bias) {
  std::vector<float> slopes(most_bias > 0 ? heads : 0);
  const auto whole = static_cast<double>(std::bit_floor(heads));
  for (size_t head = 0; head < slopes.size(); ++head) {
    const auto h = static_cast<double>(head);
    slopes[head] =
        static_cast<float>(std::exp2(-most_bias * (h < whole ? h + 1 : h - whole + 0.5) / whole));
  }
  return slopes;
}

const char* SliceOf(const Tensor* tensor, int axis, int64_t index) {
  return static_cast<const char*>(tensor->data) + index * tensor->nb[axis];
}

std::vector<fusenorm_attention_args> CallsOf(const AttentionOperands& operands) {
  const Tensor *q = operands.q, *k = operands.k, *v = operands.v, *mask = operands.mask,
               *indices = operands.indices;
  std::vector<fusenorm_attention_args> calls;
  for (int64_t sequence = 0; sequence < q->ne[3]; ++sequence) {
    const auto heads = [&](const Tensor* tensor) {
      return fusenorm_heads{SliceOf(tensor, 3, sequence / (q->ne[3] / tensor->ne[3])),
                            *WeightTypeOf(tensor->type), tensor->nb[1], tensor->nb[2]};
    };
    fusenorm_attention_args args =
        fusenorm_attention_args_init(q->ne[1], k->ne[1], q->ne[2], q->ne[0]);
    args.kv_heads = k->ne[2];
    args.value_dim = v->ne[0];
    args.narrow = k->type != ggml.f32 ? 1 : 0;  // ggml rounds queries to the keys' type.
    args.sinks = RowsOf(operands.sinks);
    args.scale = operands.scale;
    args.soft_cap = operands.cap;
    args.q = heads(q);
    args.k = heads(k);
    args.v = heads(v);
    if (mask != nullptr) {
      args.mask = {SliceOf(mask, 3, sequence % mask->ne[3]), *WeightTypeOf(mask->type),
                   mask->nb[1]};
    }
    if (indices != nullptr) {
      args.key_indices = reinterpret_cast<const int32_t*>(SliceOf(indices, 1, sequence));
      args.stored_tokens = args.keys;
      args.keys = indices->ne[0];
    }
    calls.push_back(args);
  }
  return calls;
}

}  // namespace

bool AttentionOperands::AreKnown() const {
  return IsHeads(q) && IsHeads(k) && IsHeads(v) && !ggml.is_quantized(q->type) &&
         std::equal(k->ne + 1, k->ne + 4, v->ne + 1) && !ggml.is_empty(k) &&
         q->ne[2] % k->ne[2] == 0 && q->ne[3] % k->ne[3] == 0 && std::isfinite(alibi) &&
         std::isnormal(scale) && (cap == 0 || (std::isnormal(cap) && cap > 0)) &&
         (sinks == nullptr || (IsProven(Kind::kSinks) && IsDense(sinks))) &&
         (mask == nullptr ? alibi <= 0
                          : (mask->type == ggml.f16 || mask->type == ggml.f32) &&
                                mask->ne[2] == 1 && ggml.is_contiguous(mask)) &&
         (indices == nullptr || (IsProven(Kind::kKeyIndices) && mask != nullptr &&
                                 indices->type == ggml.i32 && ggml.is_contiguous(indices)));
}

Attention::Attention(const AttentionOperands& operands, const Tensor* result)
    : Chain(result),
      calls_(CallsOf(operands)),
      slopes_(SlopesOf(operands.q->ne[2], operands.alibi)),
      scratch_each_(fusenorm::ScratchBytes(calls_[0])),
      workspace_bytes_(WorkspaceBytes(calls_[0], 1)) {}

Chain::Staging Attention::StagingAs(fusenorm_type type) const {
  return type == FUSENORM_Q8_K || (type == FUSENORM_Q8_0 && calls_[0].value_dim % 32 != 0)
             ? kNever
             : kInstead;
}

// The same number for each sequence. Those of a few queries are all alike, and better long.
size_t Attention::Shards(size_t threads) const {
  const fusenorm_attention_args& call = calls_[0];
  const size_t work = call.queries * call.keys * call.heads * call.head_dim * calls_.size();
  const size_t wanted = scratch_each_ != 0 ? threads * std::min<size_t>(calls_.size(), 4)
                                           : ShardsFor(threads, work, /*least_work=*/2 << 20);
  return (wanted + calls_.size() - 1) / calls_.size() * calls_.size();
}

void Attention::Run(size_t phase, size_t shard, size_t shards) const {
  const size_t each = shards / calls_.size(), sequence = shard / each;
  fusenorm_attention_args args = calls_[sequence];
  Locate(sequence, args);
  args.y = Target(args.heads * args.value_dim, sequence * args.queries);
  args.scratch = scratch->data() + sequence * scratch_each_;
  args.scratch_bytes = scratch_each_;
  if (!slopes_.empty()) args.slopes = Input(slopes_.data());
  args.workspace = ThreadWorkspace(workspace_bytes_);
  args.workspace_bytes = workspace_bytes_;
  phase == 0 ? RunShard(args, shard % each, each) : FinishShard(args, shard % each, each);
}

Match MatchAttention(const GraphView& graph, size_t first) {
  Tensor* node = graph.op(first);
  // Settings 3 and 4 are hints: a precision, which our sums meet, and a bound on the keys seen.
  if (node->op != Op::kFlashAttnExt || !HasOnly(node, 6, 5) || !IsDense(node)) return {};
  const AttentionOperands operands{node->src[0],
                                   node->src[1],
                                   node->src[2],
                                   node->src[3],
                                   node->src[4],
                                   node->src[5],
                                   Setting<float>(node, 0),
                                   Setting<float>(node, 1),
                                   Setting<float>(node, 2)};
  if (!operands.AreKnown()) return {};
  return {std::make_unique<Attention>(operands, node), {node}};
}

}  // namespace fusenorm::llama
