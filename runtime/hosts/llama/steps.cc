#include "runtime/hosts/llama/steps.h"

#include <algorithm>
#include <utility>

#include "fusenorm/attention.hpp"
#include "fusenorm/product.hpp"
#include "fusenorm/rope.hpp"

namespace fusenorm::llama {
namespace {

// Several for each thread if there is that much work, so that others can relieve a slow one.
size_t ShardsFor(size_t threads, size_t work, size_t least_work) {
  return threads * std::clamp<size_t>(work / threads / least_work, 1, 8);
}

// Work on rows that is too short to share stays with the first thread.
size_t ShardsOfRows(size_t threads, const ggml_tensor* rows) {
  constexpr size_t kLeastValues = 4096;
  const auto most = std::min<size_t>(ggml_nrows(rows), ggml_nelements(rows) / kLeastValues);
  return std::clamp<size_t>(most, 1, threads);
}

std::pair<size_t, size_t> ShareOfRows(const ggml_tensor* rows, size_t shard, size_t shards) {
  const size_t count = ggml_nrows(rows);
  return {count * shard / shards, count * (shard + 1) / shards};
}

fusenorm_output QuantizedRows(const Scratch& scratch, size_t cols, size_t first) {
  const size_t stride = ggml_row_size(GGML_TYPE_Q8_0, static_cast<int64_t>(cols));
  return Output(scratch.data() + first * stride, FUSENORM_Q8_0, stride);
}

template <class Operand>
Operand From(Operand operand, size_t row) {
  if (operand.data != nullptr) {
    operand.data =
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(operand.data) + row * operand.stride);
  }
  return operand;
}

class Norm final : public Step {
 public:
  Norm(const fusenorm_args& args, const ggml_tensor* result) : Step(result), args_(args) {}

  Quantizing quantizing() const override { return kInsteadOrAsWell; }
  size_t Shards(size_t threads) const override { return ShardsOfRows(threads, result); }

  void Run(size_t /*stage*/, size_t shard, size_t shards) const override {
    const auto [begin, end] = ShareOfRows(result, shard, shards);
    const bool both = writes_floats && quantized_result != nullptr;
    // Then each row group is quantized while the first-level cache holds it.
    const size_t group = both ? 4096 / args_.cols + 1 : end - begin;
    for (size_t first = begin; first < end; first += group) {
      fusenorm_args args = args_;
      args.rows = std::min(group, end - first);
      args.x = From(args.x, first);
      args.residual = From(args.residual, first);
      args.sum = From(args.sum, first);
      args.y = Target(args.cols, first);
      fusenorm::Run(args);
      if (!both) continue;
      Check(fusenorm_convert(args.rows, args.cols, Input(args.y.data, FUSENORM_F32),
                             QuantizedRows(*quantized_result, args.cols, first), nullptr));
    }
  }

 private:
  fusenorm_args args_;
};

class Rope final : public Step {
 public:
  Rope(const fusenorm_rope_args& args, const ggml_tensor* result) : Step(result), args_(args) {}

  size_t Shards(size_t threads) const override { return ShardsOfRows(threads, result); }

  void Run(size_t /*stage*/, size_t shard, size_t shards) const override {
    fusenorm_rope_args args = args_;
    args.cos = Input(angles, 2 * args.pairs * sizeof(float));
    args.sin = Input(angles + args.pairs, args.cos.stride);
    args.y = Target(args.heads * args.head_dim);
    RunShard(args, shard, shards);
  }

 private:
  fusenorm_rope_args args_;
};

class Quantize final : public Step {
 public:
  using Step::Step;

  size_t Shards(size_t threads) const override { return ShardsOfRows(threads, result); }

  void Run(size_t /*stage*/, size_t shard, size_t shards) const override {
    const auto [begin, end] = ShareOfRows(result, shard, shards);
    const size_t cols = result->ne[0], rows = result->ne[1], planes = result->ne[2];
    for (size_t row = begin; row < end;) {
      const size_t plane = row / rows, count = std::min<size_t>(end, (plane + 1) * rows) - row;
      const char* from = static_cast<const char*>(result->data) + row % rows * result->nb[1] +
                         plane % planes * result->nb[2] + plane / planes * result->nb[3];
      Check(fusenorm_convert(count, cols, Input(from, FUSENORM_F32, count > 1 ? result->nb[1] : 0),
                             QuantizedRows(*quantized_result, cols, row), nullptr));
      row += count;
    }
  }
};

class Product final : public Step {
 public:
  Product(const fusenorm_product_args& args, const ggml_tensor* result)
      : Step(result), args_(args) {}

  Quantizing quantizing() const override { return kInstead; }

  size_t Shards(size_t threads) const override {
    // Reading a weight takes as long as using it for several rows.
    const size_t weights =
        args_.weights->outputs * args_.weights->inputs * (args_.gate != nullptr ? 2 : 1);
    return ShardsFor(threads, weights * std::max<size_t>(args_.rows, 8), /*least_work=*/8 << 20);
  }

  void Run(size_t /*stage*/, size_t shard, size_t shards) const override {
    fusenorm_product_args args = args_;
    args.x = Input(quantized_x->data(), FUSENORM_Q8_0);
    args.y = Target(args.weights->outputs);
    RunShard(args, shard, shards);
  }

 private:
  fusenorm_product_args args_;
};

class LookUp final : public Step {
 public:
  LookUp(const fusenorm_matrix* table, const ggml_tensor* get_rows)
      : Step(get_rows), table_(table) {}

  size_t Shards(size_t threads) const override { return ShardsOfRows(threads, result); }

  void Run(size_t /*stage*/, size_t shard, size_t shards) const override {
    const auto [begin, end] = ShareOfRows(result, shard, shards);
    const auto* ids = static_cast<const int32_t*>(result->src[1]->data);
    for (size_t row = begin; row < end; ++row) {
      Check(fusenorm_unpack(table_, static_cast<size_t>(ids[row]), 1, Target(table_->inputs, row),
                            nullptr));
    }
  }

 private:
  const fusenorm_matrix* table_;
};

class Attention final : public Step {
 public:
  Attention(std::vector<fusenorm_attention_args> calls, const ggml_tensor* result)
      : Step(result), calls_(std::move(calls)), scratch_each_(fusenorm::ScratchBytes(calls_[0])) {}

  Quantizing quantizing() const override { return kInstead; }
  size_t ScratchBytes() const override { return calls_.size() * scratch_each_; }
  size_t Stages() const override { return scratch_each_ != 0 ? 2 : 1; }

  // The same number for each sequence. Those of a few queries are all alike, and better long.
  size_t Shards(size_t threads) const override {
    const fusenorm_attention_args& call = calls_[0];
    const size_t work = call.queries * call.keys * call.heads * call.head_dim * calls_.size();
    const size_t wanted = scratch_each_ != 0 ? threads * std::min<size_t>(calls_.size(), 4)
                                             : ShardsFor(threads, work, /*least_work=*/2 << 20);
    return (wanted + calls_.size() - 1) / calls_.size() * calls_.size();
  }

  void Run(size_t stage, size_t shard, size_t shards) const override {
    const size_t each = shards / calls_.size(), sequence = shard / each;
    fusenorm_attention_args args = calls_[sequence];
    args.y = Target(args.heads * args.head_dim, sequence * args.queries);
    args.scratch = scratch->data() + sequence * scratch_each_;
    args.scratch_bytes = scratch_each_;
    stage == 0 ? RunShard(args, shard % each, each) : FinishShard(args, shard % each, each);
  }

 private:
  std::vector<fusenorm_attention_args> calls_;
  size_t scratch_each_;
};

}  // namespace

fusenorm_output Step::Target(size_t cols, size_t first) const {
  if (!writes_floats) return QuantizedRows(*quantized_result, cols, first);
  return Output(static_cast<float*>(result->data) + first * cols, cols * sizeof(float));
}

std::unique_ptr<Step> MakeNorm(const fusenorm_args& args, const ggml_tensor* result) {
  return std::make_unique<Norm>(args, result);
}

std::unique_ptr<Step> MakeRope(const fusenorm_rope_args& args, const ggml_tensor* rope) {
  return std::make_unique<Rope>(args, rope);
}

std::unique_ptr<Step> MakeQuantize(const ggml_tensor* rows) {
  return std::make_unique<Quantize>(rows);
}

std::unique_ptr<Step> MakeProduct(const fusenorm_product_args& args, const ggml_tensor* x,
                                  const ggml_tensor* result) {
  auto step = std::make_unique<Product>(args, result);
  step->x = x;
  return step;
}

std::unique_ptr<Step> MakeLookUp(const fusenorm_matrix* table, const ggml_tensor* get_rows) {
  return std::make_unique<LookUp>(table, get_rows);
}

std::unique_ptr<Step> MakeAttention(std::vector<fusenorm_attention_args> calls,
                                    const ggml_tensor* result) {
  return std::make_unique<Attention>(std::move(calls), result);
}

}  // namespace fusenorm::llama
