// Allocates and fills a case's operands.

#include "bench/norms/harness/workload.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <random>
#include <utility>

namespace fusenorm::bench {
namespace {

constexpr size_t kHeadCols = 128;

fusenorm_type OutputType(const Case& spec) {
  switch (spec.option) {
    case Option::kToBf16:
      return FUSENORM_BF16;
    case Option::kInt8:
    case Option::kInt8Fixed:
      return FUSENORM_I8;
    case Option::kQ8_0:
      return FUSENORM_Q8_0;
    case Option::kQ8_K:
      return FUSENORM_Q8_K;
    default:
      return spec.type;
  }
}

// Heads are normalized where they lie: as the Q of a fused QKV row.
size_t InputCols(const Case& spec) {
  const bool heads = spec.option == Option::kHeads || spec.option == Option::kRope ||
                     spec.option == Option::kRopeInterleaved;
  return heads ? spec.cols + spec.cols / 2 : spec.cols;
}

}  // namespace

Workload::Workload(Case what) : spec(std::move(what)) {
  const size_t input_bytes = spec.rows * RowBytes(spec.type, spec.cols);
  const size_t output_bytes = spec.rows * RowBytes(OutputType(spec), spec.cols);
  bytes = input_bytes * (spec.add ? 3 : 1) + output_bytes;
  x = Noise(spec.rows * InputCols(spec), spec.type, spec.mean, 2);
  y = Output(output_bytes);
  if (spec.add) {
    residual = Noise(spec.elements(), spec.type, 0, 1);
    sum = Output(input_bytes);
  }
  const size_t parameters = spec.is_image() ? spec.image.channels : spec.cols;
  weight = Noise(parameters, spec.type, 1, 0.1f);
  weight_f32 = Widened(weight, parameters);
  if (spec.op != Op::kRmsNorm) {
    bias = Noise(parameters, spec.type, 0, 0.1f);
    bias_f32 = Widened(bias, parameters);
  }
  if (spec.is_image()) {
    DescribeImage();
  } else {
    DescribeRows();
    DescribeOption();
  }
}

void* Workload::Reserve(size_t size) {
  constexpr size_t kPage = 4096;
  constexpr size_t kOffset = 64;
  void* block = std::aligned_alloc(kPage, (size + kOffset + kPage - 1) / kPage * kPage);
  if (block == nullptr) throw std::bad_alloc();
  blocks_.emplace_back(block);
  return static_cast<std::byte*>(block) + kOffset;
}

void* Workload::Allocate(size_t size) { return std::memset(Reserve(size), 0, size); }

void* Workload::Output(size_t size) {
  return outputs_.emplace_back(static_cast<std::byte*>(Reserve(size)), size).data();
}

void Workload::SpoilOutputs() {
  for (const std::span<std::byte> output : outputs_) std::memset(output.data(), -1, output.size());
}

void* Workload::Noise(size_t count, fusenorm_type type, float mean, float deviation) {
  // Drawing every value of a large tensor would take longer than timing it. The period is prime, so
  // rows still differ.
  constexpr size_t kPeriod = 32749;
  std::mt19937 random(next_seed_++);
  std::normal_distribution<float> normal(mean, deviation);
  return VisitFloat(type, [&]<class T>(T) -> void* {
    auto* values = static_cast<T*>(Reserve(count * sizeof(T)));
    std::generate_n(values, std::min(count, kPeriod), [&] { return FromFloat<T>(normal(random)); });
    for (size_t at = kPeriod; at < count; at += kPeriod) {
      std::copy_n(values, std::min(count - at, kPeriod), values + at);
    }
    return values;
  });
}

float* Workload::Widened(const void* values, size_t count) {
  auto* wide = static_cast<float*>(Reserve(count * sizeof(float)));
  for (size_t i = 0; i < count; ++i) wide[i] = ElementAt(values, spec.type, i);
  return wide;
}

void Workload::DescribeImage() {
  const Image& image = spec.image;
  const fusenorm_channel_kind kind = spec.op == Op::kGroupNorm      ? FUSENORM_GROUP_NORM
                                     : spec.op == Op::kInstanceNorm ? FUSENORM_INSTANCE_NORM
                                                                    : FUSENORM_BATCH_NORM;
  image_args = fusenorm_channel_args_init(kind, image.batch, image.channels, image.spatial(), kEps);
  image_args.layout = image.channels_last ? FUSENORM_CHANNELS_LAST : FUSENORM_CHANNELS_FIRST;
  if (spec.op == Op::kGroupNorm) image_args.groups = image.groups;
  image_args.x = {x, spec.type, 0};
  image_args.weight = {weight, spec.type, 0};
  image_args.bias = {bias, spec.type, 0};
  image_args.y = {y, spec.type, 0};
  if (spec.op != Op::kRunningBatchNorm) return;
  running_mean = static_cast<float*>(Noise(image.channels, FUSENORM_F32, 0, 0.1f));
  running_variance = static_cast<float*>(Noise(image.channels, FUSENORM_F32, 3, 0.1f));
  image_args.running_mean = {running_mean, FUSENORM_F32, 0};
  image_args.running_variance = {running_variance, FUSENORM_F32, 0};
}

void Workload::DescribeRows() {
  const fusenorm_kind kind = spec.op == Op::kRmsNorm ? FUSENORM_RMS_NORM : FUSENORM_LAYER_NORM;
  args = fusenorm_args_init(kind, spec.rows, spec.cols, kEps);
  args.x = {x, spec.type, 0};
  args.residual = {residual, spec.type, 0};
  args.weight = {weight, spec.type, 0};
  args.bias = {bias, spec.type, 0};
  args.sum = {sum, spec.type, 0};
  args.y = {y, OutputType(spec), 0};
}

void Workload::DescribeRope() {
  rope_args = fusenorm_rope_args_init(spec.rows, args.groups, kHeadCols, kEps);
  rope_args.pairs = kHeadCols / 2;
  rope_args.interleaved = spec.option == Option::kRopeInterleaved ? 1 : 0;
  rope_args.x = args.x;
  rope_args.weight = args.weight;
  rope_args.y = args.y;
  for (fusenorm_input* angles : {&rope_args.cos, &rope_args.sin}) {
    angles->data = Noise(spec.rows * rope_args.pairs, FUSENORM_F32, 0, 0.7f);
  }
}

void Workload::DescribeOption() {
  const auto per_row = [&] { return static_cast<float*>(Output(spec.rows * sizeof(float))); };
  switch (spec.option) {
    case Option::kXBias:
      args.x_bias = {Noise(spec.cols, spec.type, 0, 0.5f), spec.type, 0};
      break;
    case Option::kXScale:
      args.x_scale = 0.22f;
      break;
    case Option::kWeightOffset:
      args.weight_offset = 1;
      break;
    case Option::kHeads:
    case Option::kRope:
    case Option::kRopeInterleaved:
      args.x.stride = RowBytes(spec.type, InputCols(spec));
      args.groups = spec.cols / kHeadCols;
      args.weight_cols = kHeadCols;
      if (spec.option != Option::kHeads) DescribeRope();
      break;
    case Option::kXNorm:
      args.x_norm = 1;
      args.x_weight = {Noise(spec.cols, spec.type, 1, 0.1f), spec.type, 0};
      break;
    case Option::kAdaLn:  // Two samples, as for classifier-free guidance.
      args.sample_rows = spec.rows / 2;
      args.scale = {Noise(2 * spec.cols, spec.type, 0, 0.3f), spec.type, 0};
      args.shift = {Noise(2 * spec.cols, spec.type, 0, 0.3f), spec.type, 0};
      break;
    case Option::kL2:
      args.kind = FUSENORM_L2_NORM;
      args.weight = {};
      break;
    case Option::kGateBefore:
      args.gate_position = FUSENORM_GATE_BEFORE;
      [[fallthrough]];
    case Option::kGateAfter:
      args.gate = {Noise(spec.elements(), spec.type, 0, 1), spec.type, 0};
      bytes += spec.rows * RowBytes(spec.type, spec.cols);
      break;
    case Option::kRoundNormalized:
      args.round_normalized = 1;
      break;
    case Option::kUnroundedSum:
      args.unrounded_sum = 1;
      break;
    case Option::kStatistics:
      args.mean = per_row();
      args.inv_std = per_row();
      break;
    case Option::kInt8:
      args.y_scales = per_row();
      break;
    case Option::kInt8Fixed:
      args.y_fixed_scale = 0.0625f;
      break;
    default:
      break;
  }
}

}  // namespace fusenorm::bench
