// Each fusion as separate passes: fusenorm's norm without the option, and vectorized loops for the
// rest. A thread takes its rows through every pass, so they share one fork and join.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "bench/driver/our_library.h"
#include "bench/norms/harness/bench_program.h"
#include "bench/norms/programs/plain_code.h"
#include "bench/norms/programs/quantizers.h"
#include "fusenorm/fusenorm.h"

namespace fusenorm::bench {
namespace {

using Pass = std::function<void(size_t begin, size_t end)>;  // Over rows.
using Passes = std::vector<Pass>;

// As accurate as fusenorm's: the same split of ln 2 and the same degree. The exp is inline, so that
// it vectorizes without a vector maths library.
[[gnu::always_inline]] inline float Silu(float value) {
  const float x = std::min(std::max(-value, -87.0f), 87.0f);
  const float n = std::nearbyint(x * 1.44269504f);
  const float r = std::fma(n, 1.90465430e-9f, std::fma(n, -0.693147182f, x));
  const float r2 = r * r;
  const float terms = (0.5f + r * (1 / 6.f)) +
                      r2 * ((1 / 24.f + r * (1 / 120.f)) + r2 * (1 / 720.f + r * (1 / 5040.f)));
  const float power = std::bit_cast<float>((static_cast<int32_t>(n) + 127) << 23);
  return value / (1 + std::fma(std::fma(terms, r2, r), power, power));
}

Pass Norm(fusenorm_args args) {
  if (args.x.stride == 0) args.x.stride = RowBytes(args.x.type, args.cols);
  if (args.y.stride == 0) args.y.stride = RowBytes(args.y.type, args.cols);
  return [args](size_t begin, size_t end) {
    fusenorm_args part = args;
    part.rows = end - begin;
    part.x.data = static_cast<const char*>(args.x.data) + begin * args.x.stride;
    part.y.data = static_cast<char*>(args.y.data) + begin * args.y.stride;
    if (args.sum.data != nullptr) {
      part.residual.data = static_cast<const float*>(args.residual.data) + begin * args.cols;
      part.sum.data = static_cast<float*>(args.sum.data) + begin * args.cols;
    }
    fusenorm_run(&part, nullptr);  // A failure shows as a wrong answer.
  };
}

// out[index] = value(index, col) for each element. `value` may read `out` at that index alone.
template <class T, class Value>
Pass Map(T* out, size_t cols, Value value) {
  return [=](size_t begin, size_t end) {
    for (size_t at = begin * cols; at < end * cols; at += cols) {
#pragma omp simd
      for (size_t col = 0; col < cols; ++col) Store(value(at + col, col), out[at + col]);
    }
  };
}

template <class Body>
Pass EachRow(Body body) {
  return [=](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) body(row);
  };
}

fusenorm_args PlainArgs(const Workload& work) {
  fusenorm_args args = fusenorm_args_init(work.args.kind, work.spec.rows, work.spec.cols, kEps);
  args.x = work.args.x;
  args.weight = work.args.weight;
  args.bias = work.args.bias;
  args.y = work.args.y;
  return args;
}

float* Scratch(Workload& work) {
  return static_cast<float*>(work.Allocate(work.spec.elements() * sizeof(float)));
}

Passes Bf16Passes(Workload& work) {
  const size_t cols = work.spec.cols;
  fusenorm_args norm = PlainArgs(work);
  if (work.spec.option == Option::kRoundNormalized) {
    auto* y = static_cast<Bf16*>(work.y);
    const float* weight = work.weight_f32;
    norm.weight = {};
    return {Norm(norm),
            Map(y, cols, [=](size_t i, size_t col) { return ToFloat(y[i]) * weight[col]; })};
  }
  const auto* x = static_cast<const Bf16*>(work.x);
  const auto* residual = static_cast<const Bf16*>(work.residual);
  float* unrounded = Scratch(work);
  norm.x = {unrounded, FUSENORM_F32, 0};
  return {
      Map(static_cast<Bf16*>(work.sum), cols,
          [=](size_t i, size_t) { return unrounded[i] = ToFloat(x[i]) + ToFloat(residual[i]); }),
      Norm(norm)};
}

Pass Add(const Workload& work) {
  const auto* x = static_cast<const float*>(work.x);
  const auto* residual = static_cast<const float*>(work.residual);
  auto* sum = static_cast<float*>(work.sum);
  if (const auto* bias = static_cast<const float*>(work.args.x_bias.data)) {
    return Map(sum, work.spec.cols,
               [=](size_t i, size_t col) { return x[i] + bias[col] + residual[i]; });
  }
  const float scale = work.args.x_scale;
  return Map(sum, work.spec.cols, [=](size_t i, size_t) { return scale * x[i] + residual[i]; });
}

Pass Convert(const float* values, const fusenorm_args& args) {
  const size_t cols = args.cols;
  if (args.y.type == FUSENORM_BF16) {
    return Map(static_cast<Bf16*>(args.y.data), cols, [=](size_t i, size_t) { return values[i]; });
  }
  return EachRow([=](size_t row) {
    const float* from = values + row * cols;
    void* to = static_cast<char*>(args.y.data) + row * RowBytes(args.y.type, cols);
    if (args.y.type == FUSENORM_Q8_0) {
      QuantizeQ8(from, cols, static_cast<simd::QuantBlockQ8_0*>(to));
    } else if (args.y.type == FUSENORM_Q8_K) {
      QuantizeQ8K(from, cols, static_cast<simd::QuantBlockQ8_K*>(to));
    } else if (args.y_scales != nullptr) {
      args.y_scales[row] = QuantizePerToken(from, cols, static_cast<int8_t*>(to));
    } else {
      QuantizeFixed(from, cols, args.y_fixed_scale, static_cast<int8_t*>(to));
    }
  });
}

Pass Statistics(const fusenorm_args& args) {
  return [args](size_t begin, size_t end) {
    fusenorm_args row = fusenorm_args_init(args.kind, 1, args.cols, kEps);
    for (size_t i = begin; i < end; ++i) {
      row.x.data = static_cast<const float*>(args.x.data) + i * args.cols;
      fusenorm_moments moments{};
      fusenorm_compute_moments(&row, &moments, nullptr);
      args.mean[i] = static_cast<float>(moments.mean);
      args.inv_std[i] = 1 / std::sqrt(static_cast<float>(moments.m2) / args.cols + kEps);
    }
  };
}

// Within one row the heads are dense rows themselves, so it takes a call per token.
Pass Heads(const fusenorm_args& args) {
  fusenorm_args heads = fusenorm_args_init(args.kind, args.groups, args.weight_cols, kEps);
  heads.weight = args.weight;
  return EachRow([=](size_t row) {
    fusenorm_args token = heads;
    token.x.data = static_cast<const char*>(args.x.data) + row * args.x.stride;
    token.y.data = static_cast<float*>(args.y.data) + row * args.cols;
    fusenorm_run(&token, nullptr);
  });
}

// In place, in y.
Pass Rotate(fusenorm_rope_args rope) {
  rope.no_norm = 1;
  rope.weight = {};
  return [rope](size_t begin, size_t end) {
    fusenorm_rope_args part = rope;
    part.tokens = end - begin;
    part.y.data = static_cast<float*>(rope.y.data) + begin * rope.heads * rope.head_dim;
    part.x = {part.y.data, FUSENORM_F32, 0};
    part.cos.data = static_cast<const float*>(rope.cos.data) + begin * rope.pairs;
    part.sin.data = static_cast<const float*>(rope.sin.data) + begin * rope.pairs;
    fusenorm_run_rope(&part, nullptr);
  };
}

// The first norm into y, and then the add and the second norm, which are one call already.
Passes NormThenAddNorm(fusenorm_args args) {
  fusenorm_args first = fusenorm_args_init(args.kind, args.rows, args.cols, kEps);
  first.x = args.x;
  first.weight = std::exchange(args.x_weight, {});
  first.y = args.y;
  args.x.data = args.y.data;
  args.x_norm = 0;
  return {Norm(first), Norm(args)};
}

Pass Modulate(const fusenorm_args& args) {
  return EachRow([args](size_t row) {
    const size_t cols = args.cols, sample = row / args.sample_rows * cols;
    const float* scale = static_cast<const float*>(args.scale.data) + sample;
    const float* shift = static_cast<const float*>(args.shift.data) + sample;
    float* y = static_cast<float*>(args.y.data) + row * cols;
#pragma omp simd
    for (size_t col = 0; col < cols; ++col) y[col] = y[col] * (1 + scale[col]) + shift[col];
  });
}

Passes PassesOf(Workload& work) {
  if (work.spec.type == FUSENORM_BF16) return Bf16Passes(work);
  const size_t cols = work.spec.cols;
  const auto* x = static_cast<const float*>(work.x);
  const auto* gate = static_cast<const float*>(work.args.gate.data);
  auto* y = static_cast<float*>(work.y);
  fusenorm_args norm = PlainArgs(work);
  switch (work.spec.option) {
    case Option::kNone:
    case Option::kXBias:
    case Option::kXScale:
      norm.x.data = work.sum;
      return {Add(work), Norm(norm)};
    case Option::kWeightOffset: {  // Added once, as an engine would when it loads the weights.
      auto* weight = static_cast<float*>(work.Allocate(cols * sizeof(float)));
      for (size_t i = 0; i < cols; ++i) weight[i] = work.weight_f32[i] + work.args.weight_offset;
      norm.weight.data = weight;
      return {Norm(norm)};
    }
    case Option::kHeads:
      return {Heads(work.args)};
    case Option::kRope:
    case Option::kRopeInterleaved:
      norm.groups = work.args.groups;
      norm.weight_cols = work.args.weight_cols;
      return {Norm(norm), Rotate(work.rope_args)};
    case Option::kXNorm:
      return NormThenAddNorm(work.args);
    case Option::kAdaLn:
      return {Norm(norm), Modulate(work.args)};
    case Option::kL2: {  // RMSNorm, whose weight makes it all but the same.
      auto* weight = static_cast<float*>(work.Allocate(cols * sizeof(float)));
      std::fill_n(weight, cols, 1 / std::sqrt(static_cast<float>(cols)));
      norm.kind = FUSENORM_RMS_NORM;
      norm.weight.data = weight;
      return {Norm(norm)};
    }
    case Option::kGateAfter:
      return {Norm(norm), Map(y, cols, [=](size_t i, size_t) { return y[i] * Silu(gate[i]); })};
    case Option::kGateBefore:
      norm.x.data = y;
      return {Map(y, cols, [=](size_t i, size_t) { return x[i] * Silu(gate[i]); }), Norm(norm)};
    case Option::kStatistics:
      return {Statistics(work.args), Norm(norm)};
    default: {  // The options that change y's type.
      float* values = Scratch(work);
      norm.y = {values, FUSENORM_F32, 0};
      return {Norm(norm), Convert(values, work.args)};
    }
  }
}

std::vector<Way> Ways(Workload& work, int threads) {
  return {{"a pass for each part", [&work, threads] {
             return OverRows(work.spec.rows, threads,
                             [passes = PassesOf(work)](size_t begin, size_t end) {
                               for (const Pass& pass : passes) pass(begin, end);
                             });
           }}};
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return NormMain(
      argc, argv,
      {VersionAndTarget, [](const Case& spec) { return spec.topic.ends_with("fusion"); }, Ways});
}
