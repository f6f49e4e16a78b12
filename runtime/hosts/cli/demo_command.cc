// fusenorm demo: times the kernels and the prebuilt blocks on seeded data.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "fusenorm/model.hpp"
#include "runtime/hosts/cli/commands.h"
#include "runtime/hosts/cli/stopwatch.h"

namespace fusenorm::cli {
namespace {

constexpr size_t kRows = 256, kCols = 4096;
constexpr size_t kTokens = 128, kLayers = 2, kHidden = 384, kHeads = 6;

// Uniform, with a standard deviation of `spread`. T is float, or uint16_t for its top half, a bf16.
template <class T>
std::vector<T> Seeded(size_t count, float spread, unsigned seed) {
  std::minstd_rand engine(seed);
  std::uniform_real_distribution<float> uniform(-std::sqrt(3.0f), std::sqrt(3.0f));
  std::vector<T> values(count);
  for (T& value : values) {
    const float wide = spread * uniform(engine);
    value = sizeof(T) == sizeof(float) ? wide : std::bit_cast<uint32_t>(wide) >> 16;
  }
  return values;
}

// The least time of as many calls as fit in the budget.
template <class Call>
double BestSeconds(double budget, Call call) {
  double best = std::numeric_limits<double>::infinity();
  const Stopwatch total;
  do {
    const Stopwatch watch;
    call();
    best = std::min(best, watch.Seconds());
  } while (total.Seconds() < budget);
  return best;
}

template <class T>
void TimeKernels(fusenorm_type type, const char* type_name, fusenorm_pool* pool) {
  const std::vector<T> x = Seeded<T>(kRows * kCols, 1, 1), residual = Seeded<T>(x.size(), 1, 2);
  const std::vector<T> weight = Seeded<T>(kCols, 1, 3), bias = Seeded<T>(kCols, 1, 4);
  std::vector<T> y(x.size()), sum(x.size());
  const size_t bytes = x.size() * sizeof(T);

  for (const bool add : {false, true}) {
    const auto print_rate = [&](auto call) {
      std::printf(" %10.1f", (add ? 4e-9 : 2e-9) * bytes / BestSeconds(0.04, call));
    };
    for (const fusenorm_kind kind : {FUSENORM_LAYER_NORM, FUSENORM_RMS_NORM}) {
      fusenorm_args args = fusenorm_args_init(kind, kRows, kCols, 1e-5f);
      args.x = {x.data(), type, 0};
      args.weight = {weight.data(), type, 0};
      args.y = {y.data(), type, 0};
      if (kind == FUSENORM_LAYER_NORM) args.bias = {bias.data(), type, 0};
      if (add) args.residual = {residual.data(), type, 0};
      if (add) args.sum = {sum.data(), type, 0};
      std::printf("  %-6s%-10s %-5s", add ? "add +" : "",
                  kind == FUSENORM_LAYER_NORM ? "LayerNorm" : "RMSNorm", type_name);
      print_rate([&] {
        std::memcpy(y.data(), x.data(), bytes);
        if (add) std::memcpy(sum.data(), residual.data(), bytes);
      });
      print_rate([&] { Run(args); });
      if (fusenorm_pool_threads(pool) > 1) print_rate([&] { Run(args, pool); });
      std::puts("");
    }
  }
}

struct Block {
  const char* name;
  fusenorm_placement placement;
  fusenorm_kind norm;
  fusenorm_activation activation;
};
constexpr Block kBlocks[] = {
    {"pre-norm LayerNorm (GPT-2)", FUSENORM_PRE_NORM, FUSENORM_LAYER_NORM, FUSENORM_GELU_TANH},
    {"post-norm LayerNorm (BERT)", FUSENORM_POST_NORM, FUSENORM_LAYER_NORM, FUSENORM_GELU},
    {"pre-norm RMSNorm (Llama)", FUSENORM_PRE_NORM, FUSENORM_RMS_NORM, FUSENORM_SILU},
};

Model BuildStack(const Block& block, bool fuse, fusenorm_pool* pool) {
  const bool llama = block.norm == FUSENORM_RMS_NORM;
  fusenorm_block_config config = fusenorm_block_config_init();
  config.hidden = kHidden;
  config.intermediate = llama ? kHidden * 8 / 3 : kHidden * 4;
  config.heads = kHeads;
  config.placement = block.placement;
  config.norm = block.norm;
  config.activation = block.activation;
  config.causal = block.placement == FUSENORM_PRE_NORM ? 1 : 0;
  config.rope_theta = llama ? 10000 : 0;

  // The model copies its weights, so one array can stand for every matrix.
  const std::vector<float> values = Seeded<float>(kHidden * config.intermediate, 0.02f, 5);
  const std::vector<float> ones(kHidden, 1);
  const fusenorm_input bias = llama ? fusenorm_input{} : Input(values.data());
  const fusenorm_parameters matrix{Input(values.data()), bias}, norm{Input(ones.data()), bias};
  fusenorm_block_weights weights = fusenorm_block_weights_init();
  weights.attention_norm = weights.mlp_norm = norm;
  weights.query = weights.key = weights.value = weights.output = weights.up = weights.down = matrix;
  if (llama) weights.gate = matrix;
  if (block.placement == FUSENORM_PRE_NORM) config.final_norm = norm;

  fusenorm_model_options options = fusenorm_model_options_init();
  options.no_fuse = fuse ? 0 : 1;
  return Model::FromBlocks(config, std::vector(kLayers, weights), pool, options);
}

// Keeps the least times of its runs.
class TimedStack {
 public:
  TimedStack(const Block& block, bool fuse, fusenorm_pool* pool)
      : session_(BuildStack(block, fuse, pool), pool, Profiled()) {}

  void Run(const std::vector<float>& hidden) {
    session_.Reset();
    const Stopwatch watch;
    session_.ForwardHidden(hidden);
    seconds_ = std::min(seconds_, watch.Seconds());
    double norms = 0;
    for (const fusenorm_op_time& op : session_.Profile()) norms += op.is_norm != 0 ? op.seconds : 0;
    norm_seconds_ = std::min(norm_seconds_, norms);
  }
  double seconds() const { return seconds_; }
  double norm_seconds() const { return norm_seconds_; }

 private:
  static fusenorm_session_options Profiled() {
    fusenorm_session_options options = fusenorm_session_options_init();
    options.context = kTokens;
    options.profile = 1;
    return options;
  }

  Session session_;
  double seconds_ = std::numeric_limits<double>::infinity();
  double norm_seconds_ = std::numeric_limits<double>::infinity();
};

// The two take turns, so that a change in the machine's load falls on both.
void TimeBlock(const Block& block, fusenorm_pool* pool) {
  const std::vector<float> hidden = Seeded<float>(kTokens * kHidden, 1, 6);
  TimedStack fused(block, true, pool), unfused(block, false, pool);
  const Stopwatch total;
  do {
    fused.Run(hidden);
    unfused.Run(hidden);
  } while (total.Seconds() < 0.5);
  std::printf("  %-26s %10.0f %13.1f us %13.1f us\n", block.name, kTokens / fused.seconds(),
              1e6 * fused.norm_seconds(), 1e6 * unfused.norm_seconds());
}

}  // namespace

void Demo(fusenorm_pool* pool) {
  const size_t threads = fusenorm_pool_threads(pool);
  std::printf("fusenorm %s, SIMD target: %s, threads: %zu\n\n", fusenorm_version(),
              std::string(TargetName()).c_str(), threads);

  std::printf("Kernels on %zu x %zu, in GB/s read and written. memcpy has one thread.\n", kRows,
              kCols);
  std::printf("%24s %10s %10s", "", "memcpy", "1 thread");
  if (threads > 1) std::printf(" %2zu threads", threads);
  std::puts("");
  TimeKernels<float>(FUSENORM_F32, "f32", pool);
  TimeKernels<uint16_t>(FUSENORM_BF16, "bf16", pool);

  std::printf("\nPrebuilt blocks: %zu layers of width %zu on %zu tokens, with seeded weights.\n",
              kLayers, kHidden, kTokens);
  std::printf("%28s %10s %16s %16s\n", "", "tokens/s", "norms, fused", "norms, unfused");
  for (const Block& block : kBlocks) TimeBlock(block, pool);
}

}  // namespace fusenorm::cli
