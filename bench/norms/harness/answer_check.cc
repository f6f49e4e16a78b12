// The norms from their definitions, in float64.

#include "bench/norms/harness/answer_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>
#include <vector>

#include "simd/quant/q8_0.h"
#include "simd/quant/q8_k.h"

namespace fusenorm::bench {
namespace {

class WorstError {
 public:
  void Compare(double output, double answer, double allowance = 0) {
    const double error = (std::abs(output - answer) - allowance) / (1 + std::abs(answer));
    worst_ = std::isnan(error) ? std::numeric_limits<double>::infinity() : std::max(worst_, error);
  }
  double value() const { return worst_; }

 private:
  double worst_ = 0;
};

struct Statistics {
  double mean;
  double inv_std;
};

Statistics StatisticsOf(std::span<const double> values, bool centered) {
  const auto count = static_cast<double>(values.size());
  const double mean = centered ? std::accumulate(values.begin(), values.end(), 0.0) / count : 0;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, 1 / std::sqrt(squares / count + kEps)};
}

// Up to `most` indices below `count`, the first and the last among them.
std::vector<size_t> Spread(size_t count, size_t most) {
  std::vector<size_t> indices(std::min(count, most));
  for (size_t i = 1; i < indices.size(); ++i) indices[i] = i * (count - 1) / (indices.size() - 1);
  return indices;
}

double At(const fusenorm_input& operand, size_t index) {
  return operand.data == nullptr ? 0 : ElementAt(operand.data, operand.type, index);
}

double GateAt(const fusenorm_args& args, fusenorm_gate_position position, size_t index) {
  if (args.gate.data == nullptr || args.gate_position != position) return 1;
  const double gate = At(args.gate, index);
  return gate / (1 + std::exp(-gate));
}

double OutputAt(const fusenorm_args& args, size_t row, size_t col) {
  const size_t index = row * args.cols + col;
  if (args.y.type == FUSENORM_Q8_0) {
    const auto& block = static_cast<const simd::QuantBlockQ8_0*>(
        args.y.data)[index / simd::QuantBlockQ8_0::kValues];
    return ToFloat(F16{block.scale}) * block.codes[index % simd::QuantBlockQ8_0::kValues];
  }
  if (args.y.type == FUSENORM_Q8_K) {
    const auto& block = static_cast<const simd::QuantBlockQ8_K*>(
        args.y.data)[index / simd::QuantBlockQ8_K::kValues];
    return block.scale * block.codes[index % simd::QuantBlockQ8_K::kValues];
  }
  if (args.y.type == FUSENORM_I8) {
    const float scale = args.y_scales != nullptr ? args.y_scales[row] : args.y_fixed_scale;
    return scale * static_cast<const int8_t*>(args.y.data)[index];
  }
  return ElementAt(args.y.data, args.y.type, index);
}

// The distance between the codes of a block whose right values these are; 0 for a float output.
double Quantum(const fusenorm_args& args, std::span<const double> block) {
  if (IsFloat(args.y.type) || args.y_fixed_scale > 0) return args.y_fixed_scale;
  const auto [low, high] = std::ranges::minmax(block);
  return std::max(-low, high) / 127;
}

void CompareOutputRow(const fusenorm_args& args, size_t row, std::span<const double> answer,
                      WorstError& worst) {
  const size_t block = InfoOf(args.y.type).values > 1 ? InfoOf(args.y.type).values : args.cols;
  for (size_t begin = 0; begin < args.cols; begin += block) {
    // Half a quantum, and the rounding of a float16 scale times a code of 127.
    const double allowance = (0.5 + 127 * 0x1p-11) * Quantum(args, answer.subspan(begin, block));
    for (size_t col = begin; col < begin + block; ++col) {
      worst.Compare(OutputAt(args, row, col), answer[col], allowance);
    }
  }
}

void Rotate(const fusenorm_rope_args& rope, size_t row, std::span<double> head) {
  for (size_t i = 0; i < rope.pairs; ++i) {
    double& a = head[rope.interleaved ? 2 * i : i];
    double& b = head[rope.interleaved ? 2 * i + 1 : rope.pairs + i];
    const double cos = At(rope.cos, row * rope.pairs + i), sin = At(rope.sin, row * rope.pairs + i);
    std::tie(a, b) = std::pair(a * cos - b * sin, b * cos + a * sin);
  }
}

void CompareRow(const Workload& work, size_t row, WorstError& worst) {
  const fusenorm_args& args = work.args;
  const size_t sample = args.sample_rows ? row / args.sample_rows * args.cols : 0;
  const size_t start = row * args.cols;
  const size_t x_start = args.x.stride ? row * args.x.stride / ElementBytes(args.x.type) : start;
  std::vector<double> values(args.cols);
  for (size_t col = 0; col < args.cols; ++col) values[col] = At(args.x, x_start + col);
  const double x_factor = StatisticsOf(values, false).inv_std;
  for (size_t col = 0; col < args.cols; ++col) {
    if (args.x_norm) values[col] *= x_factor * At(args.x_weight, col);
    const double sum =
        args.x_scale * (values[col] + At(args.x_bias, col)) + At(args.residual, start + col);
    if (args.sum.data) worst.Compare(ElementAt(args.sum.data, args.sum.type, start + col), sum);
    values[col] = sum * GateAt(args, FUSENORM_GATE_BEFORE, start + col);
  }
  const size_t width = args.groups ? args.cols / args.groups : args.cols;
  for (size_t begin = 0; begin < args.cols; begin += width) {
    const std::span group = std::span(values).subspan(begin, width);
    const auto [mean, inv_std] = StatisticsOf(group, args.kind == FUSENORM_LAYER_NORM);
    if (args.mean) worst.Compare(args.mean[row], mean);
    if (args.inv_std) worst.Compare(args.inv_std[row], inv_std);
    for (size_t i = 0; i < width; ++i) {
      const double z = (group[i] - mean) * inv_std;
      // The L2 norm's smaller share of eps is far below the tolerance.
      const double weight = args.kind == FUSENORM_L2_NORM ? 1 / std::sqrt(width)
                                                          : At(args.weight, i) + args.weight_offset;
      const double y = (z * weight + At(args.bias, i)) * (1 + At(args.scale, sample + i)) +
                       At(args.shift, sample + i);
      group[i] = y * GateAt(args, FUSENORM_GATE_AFTER, start + begin + i);
    }
    Rotate(work.rope_args, row, group);
  }
  CompareOutputRow(args, row, values, worst);
}

// Compares the channels of one group, in `samples` samples that share their statistics.
void CompareGroup(const Workload& work, size_t first_sample, size_t samples, size_t group,
                  WorstError& worst) {
  const Image& image = work.spec.image;
  const size_t width = image.channels / image.groups;
  const auto for_each_element = [&](auto visit) {
    for (size_t n = first_sample; n < first_sample + samples; ++n) {
      for (size_t at = 0; at < image.spatial(); ++at) {
        for (size_t c = group * width; c < (group + 1) * width; ++c) {
          visit(c, image.channels_last ? (n * image.spatial() + at) * image.channels + c
                                       : (n * image.channels + c) * image.spatial() + at);
        }
      }
    }
  };
  std::vector<double> values;
  for_each_element([&](size_t, size_t index) { values.push_back(At(work.image_args.x, index)); });
  const Statistics statistics =
      work.running_mean ? Statistics{work.running_mean[group],
                                     1 / std::sqrt(double{work.running_variance[group]} + kEps)}
                        : StatisticsOf(values, true);
  auto value = values.begin();
  for_each_element([&](size_t c, size_t index) {
    const double z = (*value++ - statistics.mean) * statistics.inv_std;
    worst.Compare(ElementAt(work.y, work.spec.type, index),
                  z * work.weight_f32[c] + work.bias_f32[c]);
  });
}

}  // namespace

double AnswerError(const Workload& work) {
  WorstError worst;
  if (!work.spec.is_image()) {
    for (const size_t row : Spread(work.spec.rows, 32)) CompareRow(work, row, worst);
    return worst.value();
  }
  const Image& image = work.spec.image;
  const size_t samples = work.image_args.kind == FUSENORM_BATCH_NORM ? image.batch : 1;
  for (const size_t i : Spread(image.batch / samples * image.groups, 4)) {
    CompareGroup(work, i / image.groups, samples, i % image.groups, worst);
  }
  return worst.value();
}

double Tolerance(const Workload& work) {
  if (work.spec.type == FUSENORM_BF16 || work.args.y.type == FUSENORM_BF16) return 0x1p-6;
  return work.spec.type == FUSENORM_F16 ? 0x1p-9 : 0x1p-12;
}

}  // namespace fusenorm::bench
