// A stack of Llama blocks as a ggml graph, with ggml's own norm nodes or with ours. The adapter's
// test and its benchmark share it.

#ifndef FUSENORM_TESTS_RUNTIME_HOSTS_GGML_GGML_LLAMA_H_
#define FUSENORM_TESTS_RUNTIME_HOSTS_GGML_GGML_LLAMA_H_

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>

#include <cmath>
#include <memory>
#include <random>
#include <vector>

#include "fusenorm/ggml_nodes.h"

namespace fusenorm::testing {

using GgmlContext = std::unique_ptr<ggml_context, decltype(&ggml_free)>;

inline GgmlContext NewContext(size_t megabytes, bool no_alloc) {
  ggml_cpu_init();
  return {ggml_init({megabytes << 20, nullptr, no_alloc}), ggml_free};
}

// Seeded tensors that own their memory.
class RandomTensors {
 public:
  explicit RandomTensors(size_t megabytes = 16) : context_(NewContext(megabytes, false)) {}

  ggml_tensor* New(int64_t cols, int64_t rows, ggml_type type = GGML_TYPE_F32, float mean = 0,
                   float spread = 1) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context_.get(), type, cols, rows);
    std::vector<float> values(cols * rows);
    std::uniform_real_distribution<float> uniform(mean - spread, mean + spread);
    for (float& value : values) value = uniform(engine_);
    ggml_quantize_chunk(type, values.data(), tensor->data, 0, rows, cols, nullptr);
    return tensor;
  }

 private:
  GgmlContext context_;
  std::minstd_rand engine_{1};
};

// A graph whose memory is planned and reused by ggml's allocator, as in llama.cpp.
class GgmlGraph {
 public:
  ggml_context* ctx() const { return context_.get(); }

  // The node is computed, but its memory may be reused.
  void Expand(ggml_tensor* node) { ggml_build_forward_expand(graph_, node); }

  void Finish(const std::vector<ggml_tensor*>& outputs) {
    for (ggml_tensor* output : outputs) {
      ggml_set_output(output);
      Expand(output);
    }
    GGML_ASSERT(ggml_gallocr_alloc_graph(allocator_.get(), graph_));
  }

  size_t bytes() const { return ggml_gallocr_get_buffer_size(allocator_.get(), 0); }

  void Compute(int threads) {
    ggml_backend_cpu_set_n_threads(backend_.get(), threads);
    GGML_ASSERT(ggml_backend_graph_compute(backend_.get(), graph_) == GGML_STATUS_SUCCESS);
  }

 private:
  GgmlContext context_ = NewContext(4, true);
  ggml_cgraph* graph_ = ggml_new_graph(ctx());
  std::unique_ptr<ggml_backend, decltype(&ggml_backend_free)> backend_{ggml_backend_cpu_init(),
                                                                       ggml_backend_free};
  std::unique_ptr<ggml_gallocr, decltype(&ggml_gallocr_free)> allocator_{
      ggml_gallocr_new(ggml_backend_cpu_buffer_type()), ggml_gallocr_free};
};

enum class Norms { kGgml, kFused, kFusedQ8 };

// hidden += update, unless that is null; returns the RMSNorm of the new hidden state.
inline ggml_tensor* AddNorm(ggml_context* ctx, Norms norms, ggml_tensor*& hidden,
                            ggml_tensor* update, ggml_tensor* weight) {
  constexpr float kEps = 1e-5f;
  if (norms == Norms::kGgml) {
    if (update != nullptr) hidden = ggml_add(ctx, update, hidden);
    return ggml_mul(ctx, ggml_rms_norm(ctx, hidden, kEps), weight);
  }
  const ggml_type type = norms == Norms::kFusedQ8 ? GGML_TYPE_Q8_0 : GGML_TYPE_F32;
  if (update == nullptr) return fusenorm_ggml_rms_norm(ctx, hidden, weight, kEps, type);
  return fusenorm_ggml_add_norm(ctx, FUSENORM_RMS_NORM, update, hidden, weight, nullptr, kEps, type,
                                &hidden);
}

class LlamaStack {
 public:
  LlamaStack(RandomTensors& random, int layers, int64_t width, int64_t inner, ggml_type type) {
    const auto matrix = [&](int64_t inputs, int64_t outputs) {
      return random.New(inputs, outputs, type, 0, 1 / std::sqrt(static_cast<float>(inputs)));
    };
    const auto gain = [&] { return random.New(width, 1, GGML_TYPE_F32, 1, 0.5f); };
    for (int layer = 0; layer < layers; ++layer) {
      blocks_.push_back({gain(), matrix(width, width), matrix(width, width), matrix(width, width),
                         matrix(width, width), gain(), matrix(width, inner), matrix(width, inner),
                         matrix(inner, width)});
    }
  }

  // Maps [width, tokens] to the same.
  ggml_tensor* Build(ggml_context* ctx, Norms norms, ggml_tensor* hidden) const {
    const auto tokens = static_cast<float>(hidden->ne[1]);
    ggml_tensor* positions = ggml_cast(ctx, ggml_arange(ctx, 0, tokens, 1), GGML_TYPE_I32);
    ggml_tensor* update = nullptr;
    for (const Block& w : blocks_) {
      update = Attention(ctx, AddNorm(ctx, norms, hidden, update, w.attention_norm), positions, w);
      ggml_tensor* x = AddNorm(ctx, norms, hidden, update, w.mlp_norm);
      ggml_tensor* gate = ggml_silu(ctx, ggml_mul_mat(ctx, w.gate, x));
      update = ggml_mul_mat(ctx, w.down, ggml_mul(ctx, gate, ggml_mul_mat(ctx, w.up, x)));
    }
    return ggml_add(ctx, update, hidden);
  }

 private:
  static constexpr int kHeadDim = 64;

  struct Block {
    ggml_tensor *attention_norm, *query, *key, *value, *output, *mlp_norm, *gate, *up, *down;
  };

  // Without a mask, which no norm would notice.
  static ggml_tensor* Attention(ggml_context* ctx, ggml_tensor* x, ggml_tensor* positions,
                                const Block& w) {
    const auto heads = [&](ggml_tensor* matrix) {
      return ggml_reshape_3d(ctx, ggml_mul_mat(ctx, matrix, x), kHeadDim, x->ne[0] / kHeadDim,
                             x->ne[1]);
    };
    const auto rotated = [&](ggml_tensor* matrix) {
      ggml_tensor* each = ggml_rope(ctx, heads(matrix), positions, kHeadDim, GGML_ROPE_TYPE_NEOX);
      return ggml_permute(ctx, each, 0, 2, 1, 3);
    };
    ggml_tensor* scores = ggml_mul_mat(ctx, rotated(w.key), rotated(w.query));
    scores = ggml_soft_max(ctx, ggml_scale(ctx, scores, 0.125f));
    ggml_tensor* values = ggml_cont(ctx, ggml_permute(ctx, heads(w.value), 1, 2, 0, 3));
    ggml_tensor* mixed = ggml_permute(ctx, ggml_mul_mat(ctx, values, scores), 0, 2, 1, 3);
    return ggml_mul_mat(ctx, w.output, ggml_cont_2d(ctx, mixed, x->ne[0], x->ne[1]));
  }

  std::vector<Block> blocks_;
};

}  // namespace fusenorm::testing

#endif  // FUSENORM_TESTS_RUNTIME_HOSTS_GGML_GGML_LLAMA_H_
