// The plug-in against ggml's CPU backend, on graphs that ggml's scheduler and allocator lay out.

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>
#include <vector>

namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<char>;
using Tensors = std::vector<ggml_tensor*>;

constexpr ggml_type kTypes[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_0,
                                GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K};
constexpr int64_t kWidth = 256;

ggml_backend_dev_t Plugin() {
  static ggml_backend_reg_t registration = ggml_backend_load(FUSENORM_PLUGIN);
  return ggml_backend_reg_dev_get(registration, 0);
}

Bytes BytesOf(const ggml_tensor* tensor) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  return bytes;
}

Floats ValuesOf(const ggml_tensor* tensor) {
  Floats values(ggml_nelements(tensor));
  ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  return values;
}

double RelativeError(const Floats& values, const Floats& expected) {
  double errors = 0, squares = 1e-30;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(values.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

// What llama.cpp sets up, with the plug-in or without.
class Host {
 public:
  explicit Host(bool plugged, int threads = 2) {
    if (plugged) backends_.emplace_back(ggml_backend_dev_init(Plugin(), nullptr));
    backends_.emplace_back(ggml_backend_cpu_init());
    buffers_ = plugged ? ggml_backend_dev_buffer_type(Plugin()) : ggml_backend_cpu_buffer_type();
    std::vector<ggml_backend_t> raw;
    for (const ggml_backend_ptr& backend : backends_) {
      ggml_backend_cpu_set_n_threads(raw.emplace_back(backend.get()), threads);
    }
    scheduler_.reset(ggml_backend_sched_new(raw.data(), nullptr, static_cast<int>(raw.size()), 2048,
                                            false, true));
  }

  ggml_context* ctx() const { return context_.get(); }
  ggml_backend_sched_t scheduler() const { return scheduler_.get(); }

  // Seeded weights, in a buffer of their own.
  ggml_tensor* Leaf(ggml_type type, int64_t cols, int64_t rows, float spread = 1) {
    ggml_tensor* leaf = ggml_new_tensor_2d(ctx(), type, cols, rows);
    ggml_backend_buffer_t buffer =
        ggml_backend_buft_alloc_buffer(buffers_, ggml_backend_buft_get_alloc_size(buffers_, leaf));
    owned_.emplace_back(buffer);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_alloc(buffer, leaf, ggml_backend_buffer_get_base(buffer));
    Fill(leaf, spread);
    return leaf;
  }

  Bytes Fill(ggml_tensor* leaf, float spread = 1) {
    Floats values(ggml_nelements(leaf));
    std::normal_distribution<float> normal(0, spread);
    for (float& value : values) value = normal(random_);
    Bytes bytes(ggml_nbytes(leaf));
    if (leaf->type == GGML_TYPE_I32) {
      ggml_cpu_fp32_to_i32(values.data(), reinterpret_cast<int32_t*>(bytes.data()),
                           ggml_nelements(leaf));
    } else {
      ggml_quantize_chunk(leaf->type, values.data(), bytes.data(), 0, leaf->ne[1], leaf->ne[0],
                          nullptr);
    }
    ggml_backend_tensor_set(leaf, bytes.data(), 0, bytes.size());
    return bytes;
  }

  // Runs the graph twice, since the second time its plan is reused.
  std::vector<Floats> Run(const Tensors& outputs) {
    ggml_cgraph* graph = ggml_new_graph(ctx());
    for (ggml_tensor* output : outputs) {
      ggml_set_output(output);
      ggml_build_forward_expand(graph, output);
    }
    ggml_backend_sched_reset(scheduler());
    for (int i = 0; i < 2; ++i)
      EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler(), graph), GGML_STATUS_SUCCESS);
    EXPECT_EQ(ggml_backend_sched_get_n_splits(scheduler()), 1);
    std::vector<Floats> results;
    for (const ggml_tensor* output : outputs) results.push_back(ValuesOf(output));
    return results;
  }

 private:
  std::mt19937 random_{1};
  ggml_context_ptr context_{ggml_init({4 << 20, nullptr, /*no_alloc=*/true})};
  std::vector<ggml_backend_ptr> backends_;
  std::vector<ggml_backend_buffer_ptr> owned_;
  ggml_backend_buffer_type_t buffers_;
  ggml_backend_sched_ptr scheduler_;
};

// Chains that nearly or wholly fit the patterns, whose inner values are read again now and then.
// With weights that are `widened` to float32, ggml rounds no activation.
Tensors RandomGraph(Host& host, unsigned seed, bool widened = false) {
  std::mt19937 random(seed);
  ggml_context* ctx = host.ctx();
  const int64_t rows = random() % 2 == 0 ? 1 + random() % 3 : 20 + random() % 30;
  Tensors values = {ggml_scale(ctx, host.Leaf(GGML_TYPE_F32, kWidth, rows), 1)}, outputs;
  ggml_tensor* positions = host.Leaf(GGML_TYPE_I32, rows, 1, 100);
  const auto any = [&] {
    return random() % 3 != 0 ? values.back() : values[random() % values.size()];
  };
  const auto keep = [&](ggml_tensor* value) {
    if (random() % 12 == 0) outputs.push_back(value);
    return values.emplace_back(value);
  };
  const auto row = [&] { return host.Leaf(GGML_TYPE_F32, kWidth, 1); };
  const auto linear = [&](ggml_tensor* x, ggml_type type) {
    ggml_tensor* weights = host.Leaf(type, kWidth, kWidth, 1.0f / 16);
    if (widened) weights = ggml_cast(ctx, weights, GGML_TYPE_F32);
    ggml_tensor* y = keep(ggml_mul_mat(ctx, weights, x));
    return random() % 3 == 0 ? keep(ggml_add(ctx, y, row())) : y;
  };
  const std::function<void(ggml_tensor*)> chains[] = {
      [&](ggml_tensor* x) {
        if (random() % 2 == 0) x = keep(ggml_add(ctx, x, any()));
        x = keep((random() % 2 == 0 ? ggml_rms_norm : ggml_norm)(ctx, x, 1e-5f));
        if (random() % 4 != 0) x = keep(ggml_mul(ctx, x, row()));
        if (random() % 3 == 0) keep(ggml_add(ctx, x, row()));
      },
      [&](ggml_tensor* x) {
        x = linear(x, random() % 8 == 0 ? GGML_TYPE_F16 : kTypes[random() % 6]);
        if (random() % 2 == 0) keep((random() % 2 == 0 ? ggml_gelu : ggml_silu)(ctx, x));
      },
      [&](ggml_tensor* x) {
        const ggml_type type = kTypes[random() % 6];
        ggml_tensor* gate = linear(x, type);
        ggml_tensor* up = linear(x, random() % 5 == 0 ? GGML_TYPE_Q8_0 : type);
        keep((random() % 2 == 0 ? ggml_swiglu_split : ggml_geglu_split)(ctx, gate, up));
      },
      [&](ggml_tensor* x) {
        const int64_t dim = random() % 2 == 0 ? 64 : 16;
        const auto heads = [&](ggml_tensor* all, ggml_type type) {
          all = ggml_permute(ctx, ggml_reshape_3d(ctx, all, dim, kWidth / dim, rows), 0, 2, 1, 3);
          return type == GGML_TYPE_F32 ? all : ggml_cast(ctx, all, type);
        };
        ggml_tensor* k = heads(any(), GGML_TYPE_F16);
        x = ggml_flash_attn_ext(ctx, heads(x, GGML_TYPE_F32), k, k, nullptr, 0.02f, 0, 0);
        values.push_back(ggml_reshape_2d(ctx, x, kWidth, rows));
      },
      [&](ggml_tensor* x) {
        x = keep(ggml_mul(ctx, keep(ggml_rms_norm(ctx, x, 1e-5f)), row()));
        keep(ggml_rms_norm(ctx, keep(ggml_add(ctx, values[random() % values.size()], x)),
                           random() % 4 == 0 ? 1 : 1e-5f));
      },
      [&](ggml_tensor* x) {
        x = ggml_reshape_3d(ctx, x, 64, kWidth / 64, rows);
        if (random() % 2 == 0)
          x = ggml_mul(ctx, ggml_rms_norm(ctx, x, 1e-5f), host.Leaf(GGML_TYPE_F32, 64, 1));
        const int rotated = random() % 2 == 0 ? 64 : 20;
        const int mode = random() % 2 == 0 ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL;
        const float yarn = random() % 2 == 0 ? 1 : 0;
        x = ggml_rope_ext(ctx, x, positions, nullptr, rotated, mode, 32, 1000, 0.25f, yarn, 1.1f,
                          32, 1);
        values.push_back(ggml_reshape_2d(ctx, x, kWidth, rows));
      },
      // A value of another size, whose memory the allocator then hands on in pieces.
      [&](ggml_tensor* x) {
        ggml_tensor* wide =
            ggml_concat(ctx, x, ggml_cont(ctx, ggml_view_2d(ctx, x, 96, rows, x->nb[1], 0)), 0);
        ggml_tensor* part = ggml_view_2d(ctx, wide, kWidth, rows, wide->nb[1], 32 * sizeof(float));
        random() % 2 == 0 ? keep(ggml_rms_norm(ctx, part, 1e-5f)) : linear(part, GGML_TYPE_Q8_0);
      },
  };
  for (int i = 0; i < 6; ++i) {
    const auto& chain = chains[random() % std::size(chains)];
    chain(any());
  }
  outputs.push_back(ggml_scale(ctx, values.back(), 1));
  return outputs;
}

TEST(Plugin, RandomGraphsMatchGgml) {
  size_t differing = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Host exact(false, 1), stock(false, 1), plugged(true, 1 + static_cast<int>(seed % 2));
    const std::vector<Floats> expected = exact.Run(RandomGraph(exact, seed, /*widened=*/true));
    const std::vector<Floats> stocks = stock.Run(RandomGraph(stock, seed));
    const std::vector<Floats> results = plugged.Run(RandomGraph(plugged, seed));
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_LT(RelativeError(results[i], expected[i]),
                0.005 + 2 * RelativeError(stocks[i], expected[i]))
          << seed;
    }
    differing += results != stocks ? 1 : 0;
  }
  EXPECT_GT(differing, 120u) << "ggml has run the graphs itself";
}

TEST(Plugin, HasTheSameBitsOnAnyThreads) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    Host one(true, 1), many(true, 5);
    const auto graph = [seed](Host& host) {
      ggml_tensor* x = ggml_rms_norm(host.ctx(), host.Leaf(GGML_TYPE_F32, 1024, 1 + 70 * seed), 0);
      return Tensors{ggml_mul_mat(host.ctx(), host.Leaf(kTypes[seed], 1024, 700), x)};
    };
    EXPECT_TRUE(one.Run(graph(one)) == many.Run(graph(many))) << seed;
  }
}

TEST(Plugin, PackedWeightsCanStillBeReadWrittenAndGivenToOtherOps) {
  for (const ggml_type type : kTypes) {
    Host stock(false), plugged(true);
    std::vector<std::vector<Floats>> seen[2];
    for (const int side : {0, 1}) {
      Host& host = side == 0 ? stock : plugged;
      ggml_context* ctx = host.ctx();
      ggml_tensor* weights = host.Leaf(type, 2 * kWidth, 45);
      ggml_tensor* x = host.Leaf(GGML_TYPE_F32, 2 * kWidth, 3);
      for (int turn = 0; turn < 2; ++turn) {
        const Bytes stored = host.Fill(weights);
        seen[side].push_back(host.Run({ggml_mul_mat(ctx, weights, x)}));
        EXPECT_EQ(std::equal(stored.begin(), stored.end(), static_cast<char*>(weights->data)),
                  side == 0);
        EXPECT_TRUE(BytesOf(weights) == stored);
        Bytes part(1000);
        ggml_backend_tensor_get(weights, part.data(), 77, part.size());
        EXPECT_TRUE(std::equal(part.begin(), part.end(), &stored[77]));
        ggml_tensor* some =
            ggml_view_2d(ctx, weights, 2 * kWidth, 7, weights->nb[1], 3 * weights->nb[1]);
        seen[side].push_back(
            host.Run({ggml_mul_mat(ctx, some, x), ggml_cast(ctx, weights, GGML_TYPE_F32)}));
      }
    }
    for (size_t i = 0; i < seen[0].size(); ++i) {
      EXPECT_LT(RelativeError(seen[1][i].back(), seen[0][i].back()), i % 2 == 0 ? 0.02 : 1e-9) << i;
      EXPECT_LT(RelativeError(seen[1][i].front(), seen[0][i].front()), 0.02) << i;
    }
  }
}

// As llama-imatrix does.
TEST(Plugin, AHostThatWatchesAProductFindsItsInput) {
  Floats inputs[2];
  for (const bool plugged : {false, true}) {
    Host host(plugged);
    const auto watch = [](ggml_tensor* node, bool ask, void* seen) {
      if (!ask) *static_cast<Floats*>(seen) = ValuesOf(node->src[1]);
      return !ask || node->op == GGML_OP_MUL_MAT;
    };
    ggml_backend_sched_set_eval_callback(host.scheduler(), watch, &inputs[plugged ? 1 : 0]);
    ggml_tensor* x = ggml_rms_norm(host.ctx(), host.Leaf(GGML_TYPE_F32, kWidth, 3), 0);
    host.Run({ggml_mul_mat(host.ctx(), host.Leaf(GGML_TYPE_Q8_0, kWidth, 8), x)});
  }
  EXPECT_LT(RelativeError(inputs[1], inputs[0]), 1e-6);
}

TEST(Plugin, AnOpInPlaceReachesTheProductsAfterIt) {
  std::vector<Floats> results[2];
  for (const bool plugged : {false, true}) {
    Host host(plugged);
    ggml_tensor* x = ggml_rms_norm(host.ctx(), host.Leaf(GGML_TYPE_F32, kWidth, 3), 0);
    ggml_tensor* weights = host.Leaf(GGML_TYPE_Q8_0, kWidth, 8);
    results[plugged ? 1 : 0] =
        host.Run({ggml_mul_mat(host.ctx(), weights, x), ggml_scale_inplace(host.ctx(), x, -3),
                  ggml_mul_mat(host.ctx(), weights, x)});
  }
  for (size_t i = 0; i < 3; ++i) EXPECT_LT(RelativeError(results[1][i], results[0][i]), 0.01) << i;
}

}  // namespace
