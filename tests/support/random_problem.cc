// The draws behind the property tests. Changing them changes the committed hashes.

#include <algorithm>
#include <limits>

#include "tests/support/norm_problem.h"

namespace fusenorm::test {
namespace {

void DrawShape(Seeded& random, Problem& problem) {
  size_t width = 1 + random.Below(random.OneIn(3) ? 1100 : 140);
  if (random.OneIn(4)) width = random.Pick<size_t>({32, 64, 128, 256, 768});
  if (random.OneIn(14)) width = random.Pick<size_t>({4096, 4097, 4127, 4128, 5120, 8200});
  problem.groups = random.OneIn(4) && width < 4200 ? 2 + random.Below(width < 200 ? 20 : 2) : 1;
  if (problem.y_type == FUSENORM_Q8_0 || problem.y_type == FUSENORM_Q8_K) {
    const size_t block = problem.y_type == FUSENORM_Q8_0 ? 32 : 256;
    while (width * problem.groups % block != 0) ++width;
  }
  problem.cols = width * problem.groups;
}

Matrix HardRows(Seeded& random, fusenorm_type type, size_t segments, size_t width) {
  std::vector<float> values;
  for (size_t i = 0; i < segments; ++i) AppendHardValues(random, type, width, values);
  if (random.OneIn(12)) {
    constexpr float kInf = std::numeric_limits<float>::infinity();
    const size_t at = random.Below(values.size());
    values[at] = random.Pick({kInf, -kInf, std::numeric_limits<float>::quiet_NaN()});
  }
  return {type, values};
}

void DrawFusions(Seeded& random, Problem& problem) {
  if (random.OneIn(4)) problem.x_bias = Noise(random, random.FloatType(), problem.cols);
  if (random.OneIn(4)) problem.x_scale = random.Pick({0.22f, -3.0f, 1e-30f});
  if (random.OneIn(4)) {
    problem.gate = Noise(random, random.FloatType(), problem.x.values.size(), 0, 3);
    problem.gate_position = random.Pick({FUSENORM_GATE_AFTER, FUSENORM_GATE_BEFORE});
  }
  problem.unrounded_sum = random.OneIn(4);
  if (problem.y_type == FUSENORM_I8 && random.OneIn(2)) problem.y_fixed_scale = 0.02f;
}

}  // namespace

Problem RandomProblem(Seeded& random) {
  // Half are what engines mostly ask for, which has a path of its own: one type, and no extras.
  const bool plain = random.OneIn(2);
  const fusenorm_type type = random.FloatType();
  const auto row_type = [&] { return plain ? type : random.FloatType(); };
  const auto parameter_type = [&] { return random.OneIn(4) ? random.FloatType() : row_type(); };

  Problem problem;
  problem.kind = kKinds[random.Below(2)];
  problem.eps = random.Pick({1e-5f, 1e-6f, 1e-12f, 0.0f, 0.0f, 1e-40f, 3.0f});
  problem.y_type = row_type();
  if (!plain && random.OneIn(3)) {
    problem.y_type = random.Pick({FUSENORM_I8, FUSENORM_I8, FUSENORM_Q8_0, FUSENORM_Q8_K});
  }
  DrawShape(random, problem);
  const size_t rows = 1 + random.Below(std::clamp<size_t>(4000 / problem.cols, 4, 40));
  problem.x = HardRows(random, type, rows * problem.groups, problem.width());
  if (random.OneIn(2)) {
    problem.residual = HardRows(random, row_type(), rows * problem.groups, problem.width());
  }
  if (problem.residual.present() ? !random.OneIn(3) : !plain && random.OneIn(6)) {
    problem.sum_type = row_type();
  }

  const size_t weight_cols = random.OneIn(2) ? problem.cols : problem.width();
  if (!random.OneIn(6)) problem.weight = Noise(random, parameter_type(), weight_cols, 0.5);
  if (random.OneIn(6) == (problem.kind == FUSENORM_RMS_NORM)) {
    problem.bias = Noise(random, parameter_type(), weight_cols);
  }
  if (random.OneIn(6)) problem.weight_offset = 1;
  problem.round_normalized = random.OneIn(5);
  if (!plain) DrawFusions(random, problem);
  return problem;
}

Problem RandomBlockFusion(Seeded& random) {
  Problem problem = RandomProblem(random);
  const size_t which = random.OneIn(4) ? 1 + random.Below(7) : size_t{1} << random.Below(3);
  if ((which & 1) != 0) problem.kind = FUSENORM_L2_NORM;
  if (which == 1) return problem;
  // These take whole rows. Hard ones seldom come several together, as ordinary ones do.
  problem.groups = 1;
  if (random.OneIn(2)) problem.x = Noise(random, problem.x.type, problem.x.values.size(), 0.5, 3);
  const auto type = [&] { return random.OneIn(4) ? random.FloatType() : problem.x.type; };
  for (Matrix* matrix : {&problem.weight, &problem.bias}) {
    if (matrix->present()) *matrix = Noise(random, matrix->type, problem.cols, 0.5);
  }
  if ((which & 2) != 0) {
    problem.x_norm = true;
    problem.x_bias = {};
    problem.x_scale = 1;
    if (!random.OneIn(6)) problem.x_weight = Noise(random, type(), problem.cols, 0.5);
    if (!problem.residual.present() && !random.OneIn(4))
      problem.residual = Noise(random, problem.x.type, problem.x.values.size());
    if (which == 2 && !random.OneIn(4)) problem.kind = FUSENORM_RMS_NORM;
  }
  if ((which & 4) != 0) {
    size_t samples = 1 + random.Below(3);
    while (problem.rows() % samples != 0) --samples;
    if (samples > 1 || random.OneIn(2)) problem.sample_rows = problem.rows() / samples;
    const size_t absent = random.Below(6);
    if (absent != 0) problem.scale = Noise(random, type(), samples * problem.cols);
    if (absent != 1) problem.shift = Noise(random, type(), samples * problem.cols);
  }
  return problem;
}

Placement RandomPlacement(Seeded& random) {
  Placement placement;
  placement.gap = random.Pick<size_t>({0, 1, 3, 8, 40});
  placement.at_start = random.OneIn(2);
  placement.y =
      random.Pick({Replaces::kNothing, Replaces::kX, Replaces::kResidual, Replaces::kGate});
  placement.sum = random.Pick({Replaces::kNothing, Replaces::kX, Replaces::kResidual});
  return placement;
}

}  // namespace fusenorm::test
