// Prints the table in docs/numerics.md: fusenorm's LayerNorm error beside three float32 methods'.

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "tests/support/norm_reference.h"

namespace fusenorm::test {
namespace {

using Floats = std::vector<float>;

struct Statistics {
  float mean;
  float variance;
};

Statistics TwoPass(const Floats& x) {
  float sum = 0, squares = 0;
  for (const float value : x) sum += value;
  const float mean = sum / x.size();
  for (const float value : x) squares += (value - mean) * (value - mean);
  return {mean, squares / x.size()};
}

Statistics TextbookWelford(const Floats& x) {
  float mean = 0, m2 = 0, count = 0;
  for (const float value : x) {
    const float delta = value - mean;
    mean += delta / ++count;
    m2 += delta * (value - mean);
  }
  return {mean, m2 / count};
}

Statistics MeanOfSquares(const Floats& x) {
  float sum = 0, squares = 0;
  for (const float value : x) {
    sum += value;
    squares += value * value;
  }
  const float mean = sum / x.size();
  return {mean, squares / x.size() - mean * mean};
}

Floats Normalize(const Problem& problem, Statistics (*method)(const Floats&)) {
  Floats y = problem.x.values;
  const auto [mean, variance] = method(y);
  for (float& value : y) value = (value - mean) / std::sqrt(variance + problem.eps);
  return y;
}

struct Row {
  const char* name;
  double mean = 0;
  double spread = 1;
  float outlier = 0;
  float eps = 1e-5f;
  size_t cols = 4096;
};

void PrintRow(const Row& row) {
  constexpr int kDraws = 20;
  Seeded random(1);
  double worst[4] = {};
  for (int draw = 0; draw < kDraws; ++draw) {
    Problem problem{FUSENORM_LAYER_NORM, row.cols,
                    Noise(random, FUSENORM_F32, row.cols, row.mean, row.spread), row.eps};
    if (row.outlier != 0) problem.x.values[draw * (row.cols - 1) / (kDraws - 1)] = row.outlier;
    const Floats results[] = {SolveY(problem), Normalize(problem, TwoPass),
                              Normalize(problem, TextbookWelford),
                              Normalize(problem, MeanOfSquares)};
    for (int i = 0; i < 4; ++i) worst[i] = std::max(worst[i], WorstError(problem, results[i]));
  }
  std::printf("| %s |", row.name);
  for (const double error : worst) {
    std::printf(std::isinf(error) ? " not finite |" : error < 100 ? " %.1f |" : " %.0f |", error);
  }
  std::printf("\n");
}

}  // namespace
}  // namespace fusenorm::test

int main() {
  std::puts(
      "| Row | fusenorm | Two-pass | Textbook Welford | E[x²] − mean² |\n|---|--:|--:|--:|--:|");
  const fusenorm::test::Row rows[] = {{"N"},
                                      {"N + 10⁴", 1e4},
                                      {"N + 10⁶", 1e6},
                                      {"1234.567 throughout", 1234.567, 0},
                                      {"N with one 10⁴", 0, 1, 1e4},
                                      {"N × 10²⁰", 0, 1e20},
                                      {"N × 10⁻²⁵, eps 0", 0, 1e-25, 0, 0},
                                      {"N, 1,000,003 wide", 0, 1, 0, 1e-5f, 1'000'003}};
  for (const auto& row : rows) PrintRow(row);
}
