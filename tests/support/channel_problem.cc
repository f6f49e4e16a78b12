#include "tests/support/channel_problem.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <list>
#include <stdexcept>

#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

struct Member {
  size_t offset;
  size_t channel;
};

// The values that share statistics, set by set.
std::vector<std::vector<Member>> Sets(const fusenorm_channel_args& a) {
  const size_t groups = a.kind == FUSENORM_GROUP_NORM ? a.groups : a.channels;
  const bool per_sample = a.kind != FUSENORM_BATCH_NORM;
  std::vector<std::vector<Member>> sets(groups * (per_sample ? a.batch : 1));
  for (size_t n = 0; n < a.batch; ++n) {
    for (size_t c = 0; c < a.channels; ++c) {
      std::vector<Member>& set = sets[(per_sample ? n * groups : 0) + c * groups / a.channels];
      for (size_t s = 0; s < a.spatial; ++s) {
        set.push_back({a.layout == FUSENORM_CHANNELS_LAST ? (n * a.spatial + s) * a.channels + c
                                                          : (n * a.channels + c) * a.spatial + s,
                       c});
      }
    }
  }
  return sets;
}

Exact ExactSet(const ChannelProblem& p, const std::vector<Member>& set) {
  std::vector<double> values;
  values.reserve(set.size());
  for (const Member& member : set) values.push_back(p.x.values[member.offset]);
  if (!p.running_mean.present()) return Standardize(FUSENORM_LAYER_NORM, values, p.shape.eps);
  const double mean = p.running_mean.values[set[0].channel];
  const double variance = p.running_variance.values[set[0].channel];
  const double factor = variance + p.shape.eps == 0 ? 0 : 1 / std::sqrt(variance + p.shape.eps);
  for (double& value : values) value = (value - mean) * factor;
  return {mean, variance, factor, values};
}

}  // namespace

ChannelOutputs Solve(const ChannelProblem& problem, const Placement& placement,
                     const std::function<fusenorm_status(const fusenorm_channel_args&)>& run) {
  fusenorm_channel_args args = problem.shape;
  std::list<PlacedRows> placed;
  const auto input = [&](const Matrix& matrix) {
    if (!matrix.present()) return fusenorm_input{};
    return placed.emplace_back(matrix, matrix.values.size(), placement).input();
  };
  args.x = input(problem.x);
  const PlacedRows& y = placement.y == Replaces::kX && args.x.type == args.y.type
                            ? placed.back()
                            : placed.emplace_back(args.y.type, 1, problem.size(), placement);
  args.y = y.output();
  args.weight = input(problem.weight);
  args.bias = input(problem.bias);
  args.running_mean = input(problem.running_mean);
  args.running_variance = input(problem.running_variance);
  const size_t sets = Sets(args).size();
  const PlacedRows mean(FUSENORM_F32, 1, sets, placement);
  const PlacedRows variance(FUSENORM_F32, 1, sets, placement);
  args.mean = mean.floats();
  args.variance = variance.floats();
  if ((run ? run(args) : fusenorm_run_channels(&args, nullptr)) != FUSENORM_OK) {
    throw std::runtime_error(fusenorm_last_error());
  }
  return {Canonical(args.y.type, y.Read()), Canonical(FUSENORM_F32, mean.Read()),
          Canonical(FUSENORM_F32, variance.Read())};
}

std::string Violation(const ChannelProblem& p, const ChannelOutputs& outputs) {
  ChannelProblem plain = p;
  plain.shape.y.type = FUSENORM_F32;
  const std::vector<float> y = Decode(FUSENORM_F32, Solve(plain).y);
  if (outputs.y != Encode(p.shape.y.type, y)) return "y is not the float32 result, rounded once";
  plain.shape.silu = 0;
  const std::vector<float> before_silu = p.shape.silu ? Decode(FUSENORM_F32, Solve(plain).y) : y;
  const std::vector<float> means = Decode(FUSENORM_F32, outputs.mean);
  const std::vector<float> variances = Decode(FUSENORM_F32, outputs.variance);

  size_t index = 0;
  for (const std::vector<Member>& set : Sets(p.shape)) {
    const Exact exact = ExactSet(p, set);
    const double spread = exact.variance + p.shape.eps;
    if (!(UnitsOff(means[index], exact.mean, std::fabs(exact.mean) + std::sqrt(spread), 0x1p-149) <=
              kAllowedUnits &&
          UnitsOff(variances[index], exact.variance, spread, 0x1p-149) <= 2 * kAllowedUnits)) {
      return "mean or variance " + std::to_string(index) + " is off";
    }
    ++index;
    for (size_t i = 0; i < set.size(); ++i) {
      const double weight = p.weight.present() ? p.weight.values[set[i].channel] : 1;
      const double bias = p.bias.present() ? p.bias.values[set[i].channel] : 0;
      const float got = before_silu[set[i].offset];
      const double error =
          UnitsOff(got, weight * exact.z[i] + bias,
                   std::fabs(weight) * (1 + std::fabs(exact.z[i])) + std::fabs(bias),
                   0x1p-126 * (1 + std::fabs(weight)));
      if (!(error <= kAllowedUnits)) return "y is off by " + std::to_string(error) + " units";
      if (p.shape.silu &&
          !(UnitsOff(y[set[i].offset], Silu(got), std::fabs(Silu(got)), 0x1p-118) <= 6)) {
        return "the SiLU is off";
      }
    }
  }
  return "";
}

ChannelProblem RandomChannelProblem(Seeded& random) {
  const auto kind = random.Pick({FUSENORM_GROUP_NORM, FUSENORM_INSTANCE_NORM, FUSENORM_BATCH_NORM});
  const size_t batch = 1 + random.Below(3);
  const size_t channels = random.OneIn(12) ? 600 : random.Pick<size_t>({1, 3, 6, 32, 36, 60});
  const size_t spatial =
      random.OneIn(6) ? 1 : 1 + random.Below(std::max<size_t>(4, 2500 / channels));
  ChannelProblem p{fusenorm_channel_args_init(kind, batch, channels, spatial, 0)};
  p.shape.eps = random.Pick({1e-5f, 0.0f});
  p.shape.layout = random.Pick({FUSENORM_CHANNELS_FIRST, FUSENORM_CHANNELS_LAST});
  p.shape.silu = random.OneIn(4);
  p.shape.y.type = random.FloatType();
  while (kind == FUSENORM_GROUP_NORM && (p.shape.groups == 0 || channels % p.shape.groups != 0)) {
    p.shape.groups = 1 + random.Below(random.OneIn(2) ? 3 : channels);
  }

  const fusenorm_type type = random.FloatType();
  std::vector<float> x(p.size());
  for (const std::vector<Member>& set : Sets(p.shape)) {
    std::vector<float> values;
    AppendHardValues(random, type, set.size(), values);
    for (size_t i = 0; i < set.size(); ++i) x[set[i].offset] = values[i];
  }
  if (random.OneIn(6)) x[random.Below(x.size())] = std::numeric_limits<float>::infinity();
  p.x = {type, x};
  if (!random.OneIn(4)) p.weight = Noise(random, random.FloatType(), channels);
  if (!random.OneIn(4)) p.bias = Noise(random, random.FloatType(), channels);
  if (kind == FUSENORM_BATCH_NORM && random.OneIn(2)) {
    const bool huge = random.OneIn(3);
    p.running_mean = Noise(random, huge ? FUSENORM_F32 : type, channels, 0, huge ? 9e37 : 1);
    p.running_variance = Noise(random, FUSENORM_BF16, channels, huge ? 1e38 : 4, 1);
  }
  return p;
}

}  // namespace fusenorm::test
