// Attention as llama.cpp has it without flash attention, which was long its default: a product, a
// softmax, a product and a copy. Its cache keeps the values transposed, so a first phase turns them
// back.

#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "runtime/hosts/llama/chains/attention.h"

namespace fusenorm::llama {
namespace {

using Eight = uint16_t __attribute__((vector_size(16)));

// Eight rows of eight 16-bit values, by three perfect shuffles.
void TransposeEights(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) {
  Eight rows[8], mixed[8];
  for (size_t i = 0; i < 8; ++i) std::memcpy(&rows[i], from + i * from_stride, sizeof(Eight));
  for (int turn = 0; turn < 3; ++turn) {
    for (size_t i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    for (size_t i = 0; i < 8; ++i) rows[i] = mixed[i];
  }
  for (size_t i = 0; i < 8; ++i) std::memcpy(to + i * to_stride, &rows[i], sizeof(Eight));
}

// What `transposed` will be: dense, with its first two axes exchanged.
Tensor Turned(const Tensor* transposed) {
  Tensor turned = *transposed;
  std::swap(turned.ne[0], turned.ne[1]);
  for (size_t axis = 1; axis < 4; ++axis)
    turned.nb[axis] = turned.nb[axis - 1] * turned.ne[axis - 1];
  return turned;
}

class UnfusedAttention final : public Attention {
 public:
  UnfusedAttention(const AttentionOperands& operands, const Tensor* transposed,
                   const Tensor* result)
      : Attention(operands, result),
        transposed_(transposed),
        turned_(*operands.v),
        q_{operands.q, 1, {}},
        mask_{operands.mask, 1, {}} {
    // ggml may have given the result their memory.
    for (Source* source : {&q_, &mask_}) {
      if (source->tensor != nullptr && Overlap(source->tensor, result)) Stage(*source);
    }
  }

  size_t ScratchBytes() const override { return ValuesOffset() + ggml.nbytes(&turned_); }
  size_t Phases() const override { return 1 + Attention::Phases(); }

  void Run(size_t phase, size_t shard, size_t shards) const override {
    if (phase != 0) return Attention::Run(phase - 1, shard, shards);
    const size_t runs = (turned_.ne[1] + kRun - 1) / kRun,
                 all = runs * turned_.ne[2] * turned_.ne[3];
    // In turns, since the keys that are seen lie together.
    for (size_t unit = shard; unit < all; unit += shards) Turn(unit / runs, unit % runs * kRun);
  }

 private:
  static constexpr size_t kRun = 64;  // Keys.

  size_t ValuesOffset() const { return (Attention::ScratchBytes() + 63) / 64 * 64; }

  // llama.cpp pads its cache with keys that the mask hides, which attention does not read. It pays
  // to look for those in decoding.
  bool IsHidden(size_t sequence, size_t first, size_t keys) const {
    const Tensor* mask = mask_.tensor;
    if (mask == nullptr || mask->type != ggml.f32 || q_.tensor->ne[1] != 1) return false;
    const float* row =
        static_cast<const float*>(mask_.From(sequence % mask->ne[3] * mask->ne[1]).data) + first;
    return std::all_of(row, row + keys, [](float value) { return value == -INFINITY; });
  }

  // The heads are numbered through each sequence in turn.
  void Turn(size_t head, size_t first) const {
    const size_t bytes = turned_.nb[0], width = turned_.ne[0],
                 keys = std::min<size_t>(kRun, turned_.ne[1] - first);
    if (IsHidden(head / turned_.ne[2], first, keys)) return;
    const size_t from_stride = transposed_->nb[1], to_stride = turned_.nb[1];
    const std::byte* from = static_cast<const std::byte*>(transposed_->data) +
                            head / turned_.ne[2] * transposed_->nb[3] +
                            head % turned_.ne[2] * transposed_->nb[2] + first * bytes;
    std::byte* to = scratch->data() + ValuesOffset() + head * turned_.nb[2] + first * to_stride;
    const size_t whole = bytes == 2 && width % 8 == 0 ? keys / 8 * 8 : 0;
    for (size_t col = 0; col < width; col += 8) {
      for (size_t key = 0; key < whole; key += 8)
        TransposeEights(from + col * from_stride + key * 2, from_stride,
                        to + key * to_stride + col * 2, to_stride);
    }
    for (size_t key = whole; key < keys; ++key) {
      for (size_t col = 0; col < width; ++col) {
        const std::byte* value = from + col * from_stride + key * bytes;
        bytes == 2 ? std::memcpy(to + key * to_stride + col * 2, value, 2)
                   : std::memcpy(to + key * to_stride + col * 4, value, 4);
      }
    }
  }

  void Locate(size_t sequence, fusenorm_attention_args& args) const override {
    args.v.data = scratch->data() + ValuesOffset() + sequence * turned_.nb[3];
    if (q_.staged) {
      const fusenorm_input rows = q_.From(sequence * args.heads * args.queries);
      args.q = {rows.data, rows.type, rows.stride, args.queries * rows.stride};
    }
    if (mask_.staged) args.mask = mask_.From(sequence % mask_.tensor->ne[3] * mask_.tensor->ne[1]);
  }

  const Tensor* transposed_;
  Tensor turned_;
  Source q_;
  Source mask_;
};

// Of a cache or of activations, in ggml's usual way.
bool IsPlainProduct(const Tensor* op) {
  return op != nullptr && op->op == Op::kMulMat && HasOnly(op, 2, 1) &&
         !ggml.is_quantized(op->src[0]->type) && op->src[1]->type == ggml.f32;
}

}  // namespace

Match MatchUnfusedAttention(const GraphView& graph, size_t at) {
  const Tensor *scores = graph.op(at), *softmax = graph.op(at + 1), *sums = graph.op(at + 2),
               *copy = graph.op(at + 3);
  if (!IsPlainProduct(scores) || !IsPlainProduct(sums) || softmax == nullptr || copy == nullptr ||
      softmax->op != Op::kSoftMax || copy->op != Op::kCont || softmax->src[0] != scores ||
      sums->src[1] != softmax || !HasOnly(softmax, 3, 2) || !IsDense(copy) ||
      !graph.IsReadOnlyBy(scores, 1) || !graph.IsReadOnlyBy(softmax, 1) ||
      !graph.IsReadOnlyBy(sums, 1)) {
    return {};
  }
  const Tensor *by_token = copy->src[0], *v = sums->src[0], *mask = softmax->src[1];
  const Tensor turned = Turned(v);
  const AttentionOperands operands{scores->src[1],
                                   scores->src[0],
                                   &turned,
                                   mask,
                                   softmax->src[2],
                                   nullptr,
                                   Setting<float>(softmax, 0),
                                   Setting<float>(softmax, 1),
                                   0};
  if (by_token->op != Op::kPermute || by_token->src[0] != sums ||
      !std::ranges::equal(std::span(by_token->op_params, 4), std::array{0, 2, 1, 3}) ||
      !operands.AreKnown() || v->ne[3] != sums->ne[3] || Overlap(copy, operands.k) ||
      Whole(operands.q) == Whole(operands.k) || Whole(operands.q) == Whole(v) ||
      (mask != nullptr && mask->type != ggml.f32 && Overlap(copy, mask))) {
    return {};
  }
  return {std::make_unique<UnfusedAttention>(operands, v, copy), graph.OpsFrom(at, at + 4)};
}

}  // namespace fusenorm::llama
