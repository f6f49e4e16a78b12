// Flash attention, as one call for each sequence.

#include "fusenorm/attention.hpp"

#include <ggml-impl.h>

#include <bit>
#include <cmath>
#include <vector>

#include "fusenorm/ggml_nodes.h"
#include "runtime/hosts/llama/chains/chain.h"
#include "runtime/hosts/llama/weight_types.h"

namespace fusenorm::llama {
namespace {

class Attention final : public Chain {
 public:
  Attention(std::vector<fusenorm_attention_args> calls, std::vector<float> slopes,
            const ggml_tensor* result)
      : Chain(result),
        calls_(std::move(calls)),
        slopes_(std::move(slopes)),
        scratch_each_(fusenorm::ScratchBytes(calls_[0])),
        workspace_bytes_(WorkspaceBytes(calls_[0], 1)) {}

  Staging StagingAs(fusenorm_type type) const override {
    return type == FUSENORM_Q8_K || (type == FUSENORM_Q8_0 && result->ne[0] % 32 != 0) ? kNever
                                                                                       : kInstead;
  }
  size_t ScratchBytes() const override { return calls_.size() * scratch_each_; }
  size_t Phases() const override { return scratch_each_ != 0 ? 2 : 1; }

  // The same number for each sequence. Those of a few queries are all alike, and better long.
  size_t Shards(size_t threads) const override {
    const fusenorm_attention_args& call = calls_[0];
    const size_t work = call.queries * call.keys * call.heads * call.head_dim * calls_.size();
    const size_t wanted = scratch_each_ != 0 ? threads * std::min<size_t>(calls_.size(), 4)
                                             : ShardsFor(threads, work, /*least_work=*/2 << 20);
    return (wanted + calls_.size() - 1) / calls_.size() * calls_.size();
  }

  void Run(size_t phase, size_t shard, size_t shards) const override {
    const size_t each = shards / calls_.size(), sequence = shard / each;
    fusenorm_attention_args args = calls_[sequence];
    args.y = Target(args.heads * args.value_dim, sequence * args.queries);
    args.scratch = scratch->data() + sequence * scratch_each_;
    args.scratch_bytes = scratch_each_;
    if (!slopes_.empty()) args.slopes = Input(slopes_.data());
    args.workspace = ThreadWorkspace(workspace_bytes_);
    args.workspace_bytes = workspace_bytes_;
    phase == 0 ? RunShard(args, shard % each, each) : FinishShard(args, shard % each, each);
  }

 private:
  std::vector<fusenorm_attention_args> calls_;
  std::vector<float> slopes_;
  size_t scratch_each_;
  size_t workspace_bytes_;
};

// ggml's are [head_dim, tokens, heads, sequences].
bool IsHeads(const ggml_tensor* tensor) {
  if (!WeightTypeOf(tensor->type) || ggml_blck_size(tensor->type) > 32 ||
      tensor->nb[0] != ggml_type_size(tensor->type))
    return false;
  const size_t head = ggml_row_size(tensor->type, tensor->ne[0]);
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

const char* SliceOf(const ggml_tensor* tensor, int axis, int64_t index) {
  return static_cast<const char*>(tensor->data) + index * tensor->nb[axis];
}

}  // namespace

Match MatchAttention(const GraphView& graph, size_t first) {
  const ggml_tensor* node = graph.op(first);
  // Settings 3 and 4 are hints: a precision, which our sums meet, and a bound on the keys seen.
  if (node->op != GGML_OP_FLASH_ATTN_EXT || !HasOnly(node, 6, 5)) return {};
  const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
  const ggml_tensor *sinks = node->src[4], *indices = node->src[5];
  const float scale = ggml_get_op_params_f32(node, 0), alibi = ggml_get_op_params_f32(node, 1);
  const float cap = ggml_get_op_params_f32(node, 2);
  if (!IsHeads(q) || !IsHeads(k) || !IsHeads(v) || ggml_is_quantized(q->type) ||
      !std::equal(k->ne + 1, k->ne + 4, v->ne + 1) || ggml_is_empty(k) ||
      (sinks != nullptr && (sinks->type != GGML_TYPE_F32 || !ggml_is_contiguous(sinks))) ||
      !std::isfinite(alibi) || !std::isnormal(scale) ||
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
                            *WeightTypeOf(tensor->type), tensor->nb[1], tensor->nb[2]};
    };
    fusenorm_attention_args args =
        fusenorm_attention_args_init(q->ne[1], k->ne[1], q->ne[2], q->ne[0]);
    args.kv_heads = k->ne[2];
    args.value_dim = v->ne[0];
    args.narrow = k->type != GGML_TYPE_F32 ? 1 : 0;  // ggml rounds queries to the keys' type.
    args.sinks = RowsOf(sinks);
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
  return {std::make_unique<Attention>(std::move(calls), SlopesOf(q->ne[2], alibi), node),
          {graph.op(first)}};
}

}  // namespace fusenorm::llama
