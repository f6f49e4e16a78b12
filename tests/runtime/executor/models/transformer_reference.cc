#include "tests/runtime/executor/models/transformer_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusenorm::exact {
namespace {

Doubles Plus(Doubles a, const Doubles& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

double Dot(const double* a, const double* b, size_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

}  // namespace

Layer RandomLinear(std::mt19937& random, size_t outputs, size_t inputs, fusenorm_type type,
                   bool bias) {
  const float scale = 2 / std::sqrt(static_cast<float>(inputs));
  return {{Uniform(random, outputs * inputs, scale), type},
          {Uniform(random, bias ? outputs : 0), type}};
}

Doubles Linear(const Doubles& x, size_t inputs, const Layer& layer) {
  Doubles y;
  for (size_t row = 0; row < x.size(); row += inputs) {
    for (size_t out = 0; out < layer.weight.values.size() / inputs; ++out) {
      const double bias = layer.bias.values.empty() ? 0 : layer.bias.values[out];
      y.push_back(Dot(&x[row], &layer.weight.values[out * inputs], inputs) + bias);
    }
  }
  return y;
}

Doubles Attend(const Doubles& q, const Doubles& k, const Doubles& v, const AttentionShape& shape) {
  const size_t dim = shape.head_dim;
  const size_t tokens = q.size() / (shape.heads * dim);
  Doubles y(q.size());
  for (size_t query = 0; query < tokens * shape.heads; ++query) {
    const size_t token = query / shape.heads;
    const size_t kv_head = query % shape.heads / (shape.heads / shape.kv_heads);
    Doubles scores(tokens, -HUGE_VAL);
    for (size_t key = 0; key < tokens; ++key) {
      if (shape.causal && key > token) continue;
      if (shape.window != 0 && token - key >= shape.window) continue;
      const double* row = &k[(key * shape.kv_heads + kv_head) * dim];
      const double score = Dot(&q[query * dim], row, dim) * shape.scale;
      scores[key] =
          shape.soft_cap == 0 ? score : shape.soft_cap * std::tanh(score / shape.soft_cap);
    }
    const double peak = *std::max_element(scores.begin(), scores.end());
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - peak);
    for (size_t key = 0; key < tokens; ++key) {
      for (size_t i = 0; i < dim; ++i) {
        y[query * dim + i] += scores[key] / total * v[(key * shape.kv_heads + kv_head) * dim + i];
      }
    }
  }
  return y;
}

fusenorm_block_config SmallConfig(bool causal) {
  fusenorm_block_config config = fusenorm_block_config_init();
  config.hidden = 21;
  config.intermediate = 35;
  config.heads = 4;
  config.kv_heads = 2;
  config.head_dim = 6;
  config.eps = 1e-3f;
  config.causal = causal ? 1 : 0;
  config.rope_theta = 100;
  return config;
}

Stack::Stack(const fusenorm_block_config& config, size_t count, fusenorm_type type, bool gated)
    : config_(config) {
  std::mt19937 random(count);
  const size_t hidden = config.hidden;
  const size_t q_cols = config.heads * config.head_dim;
  const size_t kv_cols = config.kv_heads * config.head_dim;
  const auto norm = [&] { return RandomLinear(random, hidden, 1, type, /*bias=*/!gated); };
  const auto linear = [&](size_t outputs, size_t inputs) {
    return RandomLinear(random, outputs, inputs, type, /*bias=*/!gated);
  };
  for (size_t i = 0; i < count; ++i) {
    blocks_.push_back({norm(), linear(q_cols, hidden), linear(kv_cols, hidden),
                       linear(kv_cols, hidden), linear(hidden, q_cols), norm(),
                       linear(gated ? config.intermediate : 0, hidden),
                       linear(config.intermediate, hidden), linear(hidden, config.intermediate)});
  }
  if (config.placement == FUSENORM_PRE_NORM) final_norm_ = norm();
}

std::vector<fusenorm_block_weights> Stack::Weights() const {
  std::vector<fusenorm_block_weights> weights;
  weights.reserve(blocks_.size());
  for (const Block& b : blocks_) {
    weights.push_back({sizeof(fusenorm_block_weights), b.attention_norm.parameters(),
                       b.query.parameters(), b.key.parameters(), b.value.parameters(),
                       b.output.parameters(), b.mlp_norm.parameters(), b.gate.parameters(),
                       b.up.parameters(), b.down.parameters()});
  }
  return weights;
}

Model Stack::Build(const fusenorm_model_options& options) const {
  fusenorm_block_config config = config_;
  config.final_norm = final_norm_.parameters();
  return Model::FromBlocks(config, Weights(), nullptr, options);
}

Doubles Stack::Norm(Doubles x, const Layer& layer) const {
  const size_t cols = config_.hidden;
  const auto count = static_cast<double>(cols);
  for (size_t start = 0; start < x.size(); start += cols) {
    double* row = &x[start];
    const double sum =
        config_.norm == FUSENORM_RMS_NORM ? 0 : std::accumulate(row, row + cols, 0.0);
    for (size_t i = 0; i < cols; ++i) row[i] -= sum / count;
    const double deviation = std::sqrt(Dot(row, row, cols) / count + config_.eps);
    for (size_t i = 0; i < cols; ++i) {
      row[i] *= layer.weight.values[i] / deviation;
      if (!layer.bias.values.empty()) row[i] += layer.bias.values[i];
    }
  }
  return x;
}

Doubles Stack::Rotate(Doubles x, size_t heads) const {
  if (config_.rope_theta == 0) return x;
  const size_t half = config_.head_dim / 2;
  for (size_t head = 0; head < x.size() / config_.head_dim; ++head) {
    const size_t position = head / heads;
    for (size_t j = 0; j < half; ++j) {
      const double angle = position * std::pow(config_.rope_theta, -static_cast<double>(j) / half);
      double* pair = &x[head * config_.head_dim + j];
      const double low = pair[0];
      pair[0] = low * std::cos(angle) - pair[half] * std::sin(angle);
      pair[half] = pair[half] * std::cos(angle) + low * std::sin(angle);
    }
  }
  return x;
}

Doubles Stack::SelfAttention(const Doubles& x, const Block& block) const {
  const fusenorm_block_config& c = config_;
  const float scale = 1 / std::sqrt(static_cast<float>(c.head_dim));
  const Doubles attended =
      Attend(Rotate(Linear(x, c.hidden, block.query), c.heads),
             Rotate(Linear(x, c.hidden, block.key), c.kv_heads), Linear(x, c.hidden, block.value),
             {c.heads, c.kv_heads, c.head_dim, c.causal != 0, c.sliding_window, scale});
  return Linear(attended, c.heads * c.head_dim, block.output);
}

Doubles Stack::FeedForward(const Doubles& x, const Block& block) const {
  constexpr fusenorm_function kFunctions[] = {FUSENORM_APPLY_GELU, FUSENORM_APPLY_GELU_TANH,
                                              FUSENORM_APPLY_QUICK_GELU, FUSENORM_APPLY_SILU,
                                              FUSENORM_APPLY_RELU};
  const fusenorm_function activation = kFunctions[config_.activation];
  const Doubles gate = Linear(x, config_.hidden, block.gate);
  Doubles up = Linear(x, config_.hidden, block.up);
  for (size_t i = 0; i < up.size(); ++i) {
    up[i] = gate.empty() ? Activate(up[i], activation) : Activate(gate[i], activation) * up[i];
  }
  return Linear(up, config_.intermediate, block.down);
}

Doubles Stack::Forward(Doubles hidden) const {
  for (const Block& block : blocks_) {
    if (config_.placement == FUSENORM_PRE_NORM) {
      hidden = Plus(hidden, SelfAttention(Norm(hidden, block.attention_norm), block));
      hidden = Plus(hidden, FeedForward(Norm(hidden, block.mlp_norm), block));
    } else {
      hidden = Norm(Plus(hidden, SelfAttention(hidden, block)), block.attention_norm);
      hidden = Norm(Plus(hidden, FeedForward(hidden, block)), block.mlp_norm);
    }
  }
  return config_.placement == FUSENORM_PRE_NORM ? Norm(hidden, final_norm_) : hidden;
}

}  // namespace fusenorm::exact
