// The plug-in against ggml's CPU backend, on graphs that ggml's scheduler and allocator lay out.

#include <functional>

#include "tests/runtime/hosts/llama/host.h"

namespace fusenorm::test {
namespace {

constexpr ggml_type kTypes[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_1, GGML_TYPE_MXFP4,
                                GGML_TYPE_Q4_K, GGML_TYPE_Q3_K, GGML_TYPE_Q6_K, GGML_TYPE_BF16};
constexpr int64_t kWidth = 256;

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
        x = linear(x, random() % 8 == 0 ? GGML_TYPE_F16 : kTypes[random() % std::size(kTypes)]);
        if (random() % 2 == 0) keep((random() % 2 == 0 ? ggml_gelu : ggml_silu)(ctx, x));
      },
      [&](ggml_tensor* x) {
        const ggml_type type = kTypes[random() % std::size(kTypes)];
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
        ggml_tensor* q = heads(x, GGML_TYPE_F32);
        if (random() % 2 == 0) {
          x = ggml_flash_attn_ext(ctx, q, k, k, nullptr, 0.02f, 0, 0);
        } else {
          ggml_tensor* v = ggml_cont(ctx, ggml_transpose(ctx, random() % 2 == 0 ? k : q));
          ggml_tensor* mask = ggml_scale(ctx, host.Leaf(GGML_TYPE_F32, rows, rows), 1);
          x = ggml_mul_mat(ctx, v, ggml_soft_max_ext(ctx, ggml_mul_mat(ctx, k, q), mask, 0.02f, 0));
          x = ggml_cont(ctx, ggml_permute(ctx, x, 0, 2, 1, 3));
        }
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
      [&](ggml_tensor* x) {
        ggml_tensor* normed = keep(ggml_rms_norm(ctx, x, 1e-5f));
        ggml_tensor* gate = random() % 3 == 0 ? any() : linear(values[0], GGML_TYPE_Q8_0);
        keep(ggml_mul(ctx, normed, keep(ggml_silu(ctx, gate))));
      },
      // A mixture of three experts, two of which each token uses.
      [&](ggml_tensor* x) {
        ggml_tensor* ids = ggml_argsort_top_k(ctx, host.Leaf(GGML_TYPE_F32, 3, rows), 2);
        const auto experts = [&](ggml_tensor* from, int64_t outputs) {
          ggml_tensor* weights =
              host.Leaf(kTypes[random() % std::size(kTypes)], kWidth, 3 * outputs, 1.0f / 16);
          if (widened) weights = ggml_cast(ctx, weights, GGML_TYPE_F32);
          from = ggml_mul_mat_id(ctx, ggml_reshape_3d(ctx, weights, kWidth, outputs, 3), from, ids);
          return random() % 2 == 0
                     ? from
                     : ggml_add_id(ctx, from, host.Leaf(GGML_TYPE_F32, outputs, 3), ids);
        };
        x = experts(ggml_swiglu(ctx, experts(ggml_reshape_3d(ctx, x, kWidth, 1, rows), 2 * kWidth)),
                    kWidth);
        ggml_tensor* shares = ggml_soft_max(ctx, host.Leaf(GGML_TYPE_F32, 2, rows));
        x = ggml_mul(ctx, x, ggml_reshape_3d(ctx, shares, 1, 2, rows));
        keep(ggml_add(ctx, ggml_view_2d(ctx, x, kWidth, rows, x->nb[2], 0),
                      ggml_view_2d(ctx, x, kWidth, rows, x->nb[2], x->nb[1])));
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
  for (unsigned seed = 0; seed < 200; ++seed) {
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
  EXPECT_GT(differing, 160u) << "ggml has run the graphs itself";
}

// Their errors against ggml's result from float32 rows.
TEST(Plugin, AttentionOfEveryKindIsAsExactAsGgmls) {
  static constexpr ggml_type kCaches[] = {GGML_TYPE_F16,   GGML_TYPE_Q8_0, GGML_TYPE_Q4_0,
                                          GGML_TYPE_Q4_1,  GGML_TYPE_Q5_0, GGML_TYPE_Q5_1,
                                          GGML_TYPE_IQ4_NL};
  for (int i = 0; i < 28; ++i) {
    const auto result = [i](bool plugged, bool widened) {
      Host host(plugged);
      ggml_context* ctx = host.ctx();
      const int64_t tokens = i % 2 == 0 ? 1 : 21, keys = 256, heads = 6,
                    dim = i % 5 == 0 ? 576 : 64,
                    width = i % 5 == 0   ? 512
                            : i % 5 == 1 ? 32
                                         : 64;
      const auto leaf = [&](ggml_type type, int64_t cols, int64_t count, int64_t rows) {
        ggml_tensor* all = host.Leaf(type, cols * count, rows);
        if (widened) all = ggml_cast(ctx, all, GGML_TYPE_F32);
        return ggml_permute(ctx, ggml_reshape_3d(ctx, all, cols, count, rows), 0, 2, 1, 3);
      };
      ggml_tensor* q = leaf(GGML_TYPE_F32, dim, heads, tokens);
      ggml_tensor* k = leaf(kCaches[i % 7], dim, 2, keys);
      ggml_tensor* v = leaf(kCaches[(i + i / 7) % 7], width, 2, keys);
      ggml_tensor* y = ggml_flash_attn_ext(ctx, q, k, v, host.Leaf(GGML_TYPE_F16, keys, tokens, 3),
                                           0.07f, i % 3 == 0 ? 8 : 0, 0);
      if (i % 4 < 2) ggml_flash_attn_ext_add_sinks(y, host.Leaf(GGML_TYPE_F32, heads, 1, 8));
      return host.Run({y})[0];
    };
    const Floats exact = result(false, true), stock = result(false, false),
                 ours = result(true, false);
    EXPECT_LT(RelativeError(ours, exact), std::max(3e-4, RelativeError(stock, exact))) << i;
    EXPECT_NE(ours, stock) << i;
  }
}

TEST(Plugin, MultimodalRopeIsGgmls) {
  for (const int mode : {GGML_ROPE_TYPE_MROPE, GGML_ROPE_TYPE_IMROPE, GGML_ROPE_TYPE_VISION}) {
    Floats results[2];
    for (const bool plugged : {false, true}) {
      Host host(plugged);
      ggml_context* ctx = host.ctx();
      ggml_tensor* x = ggml_rms_norm(
          ctx, ggml_reshape_3d(ctx, host.Leaf(GGML_TYPE_F32, 3 * 64, 5), 64, 3, 5), 1e-5f);
      int sections[] = {6, 5, 3, 2};
      results[plugged ? 1 : 0] =
          host.Run({ggml_rope_multi(ctx, x, host.Leaf(GGML_TYPE_I32, 4 * 5, 1, 100), nullptr, 32,
                                    sections, mode, 0, 1000, 1, 0, 1, 0, 0)})[0];
    }
    EXPECT_LT(RelativeError(results[1], results[0]), 1e-6) << mode;
    EXPECT_NE(results[1], results[0]) << mode;
  }
}

// As a later ggml might give them.
TEST(Plugin, AnOpWithASettingOrAnOperandThatItDoesNotKnowIsGgmls) {
  for (const int change : {0, 1, 2}) {
    Floats results[2];
    for (const bool plugged : {false, true}) {
      Host host(plugged);
      ggml_tensor* x = host.Leaf(GGML_TYPE_F32, kWidth, 3);
      ggml_tensor* y = ggml_mul_mat(host.ctx(), host.Leaf(GGML_TYPE_F16, kWidth, 32), x);
      if (change == 1) y->op_params[9] = 1;
      if (change == 2) y->src[4] = x;
      results[plugged ? 1 : 0] = host.Run({y})[0];
    }
    EXPECT_EQ(results[1] == results[0], change != 0) << change;
  }
}

TEST(Plugin, HasTheSameBitsOnAnyThreads) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    Host one(true, 1), many(true, 5);
    const auto graph = [seed](Host& host) {
      ggml_tensor* x = ggml_rms_norm(host.ctx(), host.Leaf(GGML_TYPE_F32, 1024, 1 + 70 * seed), 0);
      return Tensors{ggml_mul_mat(host.ctx(), host.Leaf(kTypes[2 * seed], 1024, 700), x)};
    };
    EXPECT_TRUE(one.Run(graph(one)) == many.Run(graph(many))) << seed;
  }
}

TEST(Plugin, ReadsWeightsAsTheyAreNowAndThroughAView) {
  for (const ggml_type type : kTypes) {
    std::vector<Floats> seen[2];
    for (const bool plugged : {false, true}) {
      Host host(plugged);
      ggml_tensor* weights = host.Leaf(type, 2 * kWidth, 45);
      ggml_tensor* x = host.Leaf(GGML_TYPE_F32, kWidth, 3);
      for (int turn = 0; turn < 2; ++turn) {
        host.Fill(weights);
        ggml_tensor* some =
            ggml_view_2d(host.ctx(), weights, kWidth, 20, 2 * weights->nb[1], 3 * weights->nb[1]);
        seen[plugged ? 1 : 0].push_back(host.Run({ggml_mul_mat(host.ctx(), some, x)})[0]);
      }
    }
    for (const size_t turn : {0, 1})
      EXPECT_LT(RelativeError(seen[1][turn], seen[0][turn]), 0.02) << type;
  }
}

// The MLP's inner values pass 8e6, or its input is under 1e-6: no f16 scale holds either.
TEST(Plugin, AnMlpTakesTheRangeThatGgmlsDoes) {
  for (const ggml_type type : {GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}) {
    for (const auto& [gain, spread] : {std::pair(0x1p13f, 1.0f / 16), {0x1p-24f, 0x1p10f}}) {
      const auto result = [&, gain = gain, spread = spread](bool plugged) {
        Host host(plugged);
        ggml_context* ctx = host.ctx();
        ggml_tensor* x = ggml_rms_norm(ctx, host.Leaf(GGML_TYPE_F32, kWidth, 5), 0);
        x = ggml_mul(ctx, x, host.Leaf(GGML_TYPE_F32, kWidth, 1, gain));
        const auto linear = [&](ggml_tensor* rows) {
          return ggml_mul_mat(ctx, host.Leaf(type, kWidth, kWidth, spread), rows);
        };
        ggml_tensor *gate = linear(x), *up = linear(x);
        return host.Run({linear(ggml_swiglu_split(ctx, gate, up))})[0];
      };
      EXPECT_LT(RelativeError(result(true), result(false)), 0.01) << type << ", " << gain;
    }
  }
}

TEST(Plugin, AHostThatWatchesAGluFindsItsSources) {
  Floats sources[2][2];
  for (const bool plugged : {false, true}) {
    Host host(plugged);
    const auto watch = [](ggml_tensor* node, bool ask, void* seen) {
      for (size_t i = 0; !ask && i < 2; ++i) static_cast<Floats*>(seen)[i] = ValuesOf(node->src[i]);
      return !ask || node->op == GGML_OP_GLU;
    };
    ggml_backend_sched_set_eval_callback(host.scheduler(), watch, sources[plugged ? 1 : 0]);
    ggml_context* ctx = host.ctx();
    ggml_tensor* x = ggml_rms_norm(ctx, host.Leaf(GGML_TYPE_F32, kWidth, 3), 0);
    ggml_tensor* gate = ggml_mul_mat(ctx, host.Leaf(GGML_TYPE_Q8_0, kWidth, 32), x);
    ggml_tensor* up = ggml_mul_mat(ctx, host.Leaf(GGML_TYPE_Q8_0, kWidth, 32), x);
    host.Run({ggml_scale(ctx, ggml_swiglu_split(ctx, gate, up), 2)});
  }
  for (const size_t i : {0, 1}) EXPECT_LT(RelativeError(sources[1][i], sources[0][i]), 1e-3) << i;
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
}  // namespace fusenorm::test
