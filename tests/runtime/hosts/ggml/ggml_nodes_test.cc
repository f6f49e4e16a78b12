// Our nodes against ggml's own, in graphs that the real ggml plans and runs.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "tests/runtime/hosts/ggml/ggml_llama.h"

namespace fusenorm::testing {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

std::vector<float> Values(const ggml_tensor* tensor) {
  const auto* data = static_cast<const float*>(tensor->data);
  return {data, data + ggml_nelements(tensor)};
}

std::vector<float> RunStack(ggml_type weights, Norms norms, int tokens, int threads) {
  RandomTensors random;
  const LlamaStack stack(random, 3, 128, 256, weights);
  GgmlGraph graph;
  ggml_tensor* output = stack.Build(graph.ctx(), norms, random.New(128, tokens));
  graph.Finish({output});
  graph.Compute(threads);
  return Values(output);
}

TEST(GgmlNodes, LlamaBlocksMatchGgmlsOwnNodes) {
  for (const int tokens : {1, 7}) {
    for (const int threads : {1, 2, 3}) {
      EXPECT_THAT(RunStack(GGML_TYPE_F32, Norms::kFused, tokens, threads),
                  Pointwise(FloatNear(1e-5f), RunStack(GGML_TYPE_F32, Norms::kGgml, tokens, 1)));
    }
  }
}

// ggml's own quantizers differ in the last code: the bits are those of its AVX2 one.
float QuantizerTolerance() { return ggml_cpu_has_avx2() != 0 ? 0 : 0.05f; }

TEST(GgmlNodes, LlamaBlocksOnOurQ8_0MatchGgmlsOwnQuantizing) {
  for (const ggml_type weights : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    EXPECT_THAT(RunStack(weights, Norms::kFusedQ8, 1, 2),
                Pointwise(FloatNear(QuantizerTolerance()), RunStack(weights, Norms::kFused, 1, 2)));
  }
}

TEST(GgmlNodes, AProductThatGgmlWouldAbortOnIsRefusedWithAReason) {
  RandomTensors random;
  GgmlGraph graph;
  ggml_tensor* x = random.New(256, 2);
  const auto norm = [&](ggml_type type) {
    return fusenorm_ggml_rms_norm(graph.ctx(), x, nullptr, 0, type);
  };
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q8_0,
                               GGML_TYPE_Q4_K, GGML_TYPE_IQ4_NL}) {
    for (const ggml_type x_type : {GGML_TYPE_F32, GGML_TYPE_Q8_0, GGML_TYPE_Q8_K}) {
      const bool fits =
          x_type == GGML_TYPE_F32 || x_type == ggml_get_type_traits_cpu(type)->vec_dot_type;
      ggml_tensor* weights = ggml_new_tensor_2d(graph.ctx(), type, 256, 8);
      EXPECT_EQ(fusenorm_ggml_mul_mat(graph.ctx(), weights, norm(x_type)) != nullptr, fits)
          << type << ", " << x_type;
    }
  }

  ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
  const auto extra =
      reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
          ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
  if (*extra(cpu) == nullptr) GTEST_SKIP() << "this ggml repacks nothing";
  ggml_tensor* repacked = ggml_new_tensor_2d(graph.ctx(), GGML_TYPE_Q4_0, 256, 8);
  repacked->buffer = ggml_backend_buft_alloc_buffer(*extra(cpu), ggml_nbytes(repacked));
  EXPECT_THAT(fusenorm_ggml_check_mul_mat(repacked, norm(GGML_TYPE_Q8_0)), HasSubstr("repacked"));
  EXPECT_EQ(fusenorm_ggml_mul_mat(graph.ctx(), repacked, norm(GGML_TYPE_Q8_0)), nullptr);
  EXPECT_NE(fusenorm_ggml_mul_mat(graph.ctx(), repacked, norm(GGML_TYPE_F32)), nullptr);
  ggml_backend_buffer_free(repacked->buffer);
}

TEST(GgmlNodes, QuantizedOutputHasTheBytesOfGgmlsAvx2Quantizer) {
  if (ggml_cpu_has_avx2() == 0) GTEST_SKIP() << "this ggml has no AVX2 quantizer";
  for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q8_K}) {
    RandomTensors random;
    GgmlGraph graph;
    ggml_tensor* x = random.New(2304, 100);
    ggml_tensor* gain = random.New(2304, 1);
    ggml_tensor* ours = fusenorm_ggml_rms_norm(graph.ctx(), x, gain, 1e-6f, type);
    ggml_tensor* floats = fusenorm_ggml_rms_norm(graph.ctx(), x, gain, 1e-6f, GGML_TYPE_F32);
    graph.Finish({ours, floats});
    graph.Compute(2);
    std::vector<char> theirs(ggml_nbytes(ours));
    ggml_get_type_traits_cpu(type)->from_float(Values(floats).data(), theirs.data(),
                                               ggml_nelements(floats));
    EXPECT_EQ(std::memcmp(ours->data, theirs.data(), theirs.size()), 0) << ggml_type_name(type);
  }
}

TEST(GgmlNodes, MulMatTakesOurQuantizedOutput) {
  for (const auto& [weights, activations] :
       {std::pair(GGML_TYPE_Q8_0, GGML_TYPE_Q8_0), std::pair(GGML_TYPE_Q4_K, GGML_TYPE_Q8_K)}) {
    RandomTensors random;
    GgmlGraph graph;
    ggml_tensor* x = random.New(512, 5);
    ggml_tensor* gain = random.New(512, 1);
    ggml_tensor* matrix = random.New(512, 24, weights, 0, 0.05f);
    const auto project = [&](ggml_type type) {
      return ggml_mul_mat(graph.ctx(), matrix,
                          fusenorm_ggml_rms_norm(graph.ctx(), x, gain, 1e-6f, type));
    };
    ggml_tensor* ours = project(activations);
    ggml_tensor* theirs = project(GGML_TYPE_F32);
    graph.Finish({ours, theirs});
    graph.Compute(2);
    // ggml sums in another order for an operand that is already quantized.
    EXPECT_THAT(Values(ours), Pointwise(FloatNear(1e-5f + QuantizerTolerance()), Values(theirs)));
  }
}

TEST(GgmlNodes, LayerNormAndItsSumMatchInEveryType) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16}) {
    RandomTensors random;
    GgmlGraph graph;
    ggml_context* ctx = graph.ctx();
    const auto wide = [&](ggml_tensor* each) { return ggml_cast(ctx, each, GGML_TYPE_F32); };
    ggml_tensor* x = ggml_reshape_4d(ctx, random.New(101, 12, type), 101, 2, 3, 2);
    ggml_tensor* residual = ggml_reshape_4d(ctx, random.New(101, 12), 101, 2, 3, 2);
    ggml_tensor* bias = random.New(101, 1, type);
    ggml_tensor* sum = nullptr;
    ggml_tensor* y = wide(fusenorm_ggml_add_norm(ctx, FUSENORM_LAYER_NORM, x, residual, nullptr,
                                                 bias, 0.25f, type, &sum));
    ggml_tensor* their_sum = ggml_add(ctx, wide(x), residual);
    ggml_tensor* their_y = ggml_add(ctx, ggml_norm(ctx, their_sum, 0.25f), wide(bias));
    graph.Finish({y, sum, their_y, their_sum});
    graph.Compute(2);
    EXPECT_EQ(Values(sum), Values(their_sum));
    EXPECT_THAT(Values(y),
                Pointwise(FloatNear(type == GGML_TYPE_F32 ? 1e-5f : 0.008f), Values(their_y)));
  }
}

// The result and the sum of each layer in turn. Each layer reads both of the one before.
std::vector<ggml_tensor*> Chain(ggml_context* ctx, Norms norms, ggml_tensor* x, ggml_tensor* hidden,
                                int layers) {
  std::vector<ggml_tensor*> results;
  for (int layer = 0; layer < layers; ++layer) {
    if (norms == Norms::kGgml) {
      hidden = ggml_add(ctx, x, hidden);
      x = ggml_rms_norm(ctx, hidden, 1e-5f);
    } else {
      x = fusenorm_ggml_add_norm(ctx, FUSENORM_RMS_NORM, x, hidden, nullptr, nullptr, 1e-5f,
                                 GGML_TYPE_F32, &hidden);
    }
    results.insert(results.end(), {x, hidden});
    x = ggml_sin(ctx, x);
  }
  return results;
}

TEST(GgmlNodes, EitherResultOfAnyLayerCanBeAnOutput) {
  constexpr int kLayers = 6;
  for (int kept = 0; kept < 2 * kLayers; ++kept) {
    const auto run = [kept](Norms norms) {
      RandomTensors random;
      GgmlGraph graph;
      ggml_tensor* x = random.New(64, 3);
      const auto results = Chain(graph.ctx(), norms, x, random.New(64, 3), kLayers);
      graph.Finish({results[kept], results.back()});
      graph.Compute(2);
      return Values(results[kept]);
    };
    EXPECT_THAT(run(Norms::kFused), Pointwise(FloatNear(1e-4f), run(Norms::kGgml))) << kept;
  }
}

TEST(GgmlNodes, MemoryDoesNotGrowWithTheLayers) {
  const auto bytes = [](int layers) {
    RandomTensors random;
    GgmlGraph graph;
    ggml_tensor* x = random.New(64, 3);
    graph.Finish({Chain(graph.ctx(), Norms::kFused, x, x, layers).back()});
    return graph.bytes();
  };
  EXPECT_EQ(bytes(40), bytes(10));
}

TEST(GgmlNodes, TheSumIsRoundedOnceForAnyTypesAndLayout) {
  for (const ggml_type x_type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16}) {
    for (const ggml_type sum_type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16}) {
      RandomTensors random;
      GgmlGraph graph;
      ggml_context* ctx = graph.ctx();
      const auto wide = [&](ggml_tensor* each) { return ggml_cast(ctx, each, GGML_TYPE_F32); };
      ggml_tensor* x =
          ggml_view_2d(ctx, random.New(48, 5, x_type), 32, 5, ggml_row_size(x_type, 48), 0);
      ggml_tensor* residual = ggml_transpose(ctx, random.New(5, 32, sum_type));
      ggml_tensor* sum = nullptr;
      ggml_tensor* y = fusenorm_ggml_add_norm(ctx, FUSENORM_RMS_NORM, x, residual, nullptr, nullptr,
                                              0, GGML_TYPE_F32, &sum);
      EXPECT_EQ(sum->type, sum_type);
      sum = wide(sum);
      ggml_tensor* their_sum =
          wide(ggml_cast(ctx, ggml_add(ctx, wide(x), wide(ggml_cont(ctx, residual))), sum_type));
      ggml_tensor* their_y = ggml_rms_norm(ctx, their_sum, 0);
      graph.Finish({y, sum, their_y, their_sum});
      graph.Compute(2);
      EXPECT_EQ(Values(sum), Values(their_sum));
      EXPECT_THAT(Values(y), Pointwise(FloatNear(1e-5f), Values(their_y)));
    }
  }
}

TEST(GgmlNodes, ViewsGiveTheResultOfTheirCopies) {
  RandomTensors random;
  GgmlGraph graph;
  ggml_context* ctx = graph.ctx();
  ggml_tensor* qkv = random.New(96, 5);
  const size_t row = qkv->nb[1];
  std::vector<ggml_tensor*> pairs;
  for (ggml_tensor* view :
       {ggml_view_2d(ctx, qkv, 32, 5, row, 128), ggml_view_3d(ctx, qkv, 16, 2, 5, 64, row, 0),
        ggml_transpose(ctx, qkv)}) {
    pairs.push_back(fusenorm_ggml_layer_norm(ctx, view, nullptr, nullptr, 0, GGML_TYPE_F32));
    pairs.push_back(ggml_norm(ctx, ggml_cont(ctx, view), 0));
  }
  graph.Finish(pairs);
  graph.Compute(2);
  for (size_t i = 0; i < pairs.size(); i += 2) {
    EXPECT_THAT(Values(pairs[i]), Pointwise(FloatNear(1e-5f), Values(pairs[i + 1])));
  }
}

TEST(GgmlNodes, BadOperandsGiveNullAndAReason) {
  RandomTensors random;
  GgmlGraph graph;
  ggml_tensor* x = random.New(48, 2);
  ggml_tensor* other = random.New(47, 1);
  const auto refusal = [&](ggml_tensor* input, ggml_tensor* residual, ggml_tensor* weight,
                           ggml_tensor* bias, float eps, ggml_type type) {
    EXPECT_EQ(fusenorm_ggml_add_norm(graph.ctx(), FUSENORM_RMS_NORM, input, residual, weight, bias,
                                     eps, type, nullptr),
              nullptr);
    return fusenorm_ggml_check(input, residual, weight, bias, eps, type);
  };
  EXPECT_THAT(refusal(nullptr, nullptr, nullptr, nullptr, 0, GGML_TYPE_F32), HasSubstr("x must"));
  EXPECT_THAT(refusal(x, other, nullptr, nullptr, 0, GGML_TYPE_F32), HasSubstr("residual"));
  EXPECT_THAT(refusal(x, nullptr, other, nullptr, 0, GGML_TYPE_F32), HasSubstr("weight"));
  EXPECT_THAT(refusal(x, nullptr, nullptr, x, 0, GGML_TYPE_F32), HasSubstr("bias"));
  EXPECT_THAT(refusal(x, nullptr, nullptr, nullptr, -1, GGML_TYPE_F32), HasSubstr("eps"));
  EXPECT_THAT(refusal(x, nullptr, nullptr, nullptr, 0, GGML_TYPE_Q4_0), HasSubstr("type must"));
  EXPECT_THAT(refusal(x, nullptr, nullptr, nullptr, 0, GGML_TYPE_Q8_0), HasSubstr("block"));
}

}  // namespace
}  // namespace fusenorm::testing
