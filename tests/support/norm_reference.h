// The float64 reference for the norms, and the accuracy contract of docs/numerics.md as a check.

#ifndef FUSENORM_TESTS_SUPPORT_NORM_REFERENCE_H_
#define FUSENORM_TESTS_SUPPORT_NORM_REFERENCE_H_

#include <string>
#include <vector>

#include "tests/support/norm_problem.h"

namespace fusenorm::test {

inline constexpr double kUnit = 0x1p-24;
inline constexpr double kAllowedUnits = 16;
inline constexpr double kAllowedUnitsOfAdaLn = 18;

struct Exact {
  double mean;
  double variance;
  double inverse_std;
  std::vector<double> z;  // All NaN if a value is not finite.
};

Exact Standardize(fusenorm_kind kind, const std::vector<double>& values, float eps);

double Silu(double x);

// |got - want| in units of 2^-24 * `scale`, less `slack`. Infinite if just one of them is NaN.
double UnitsOff(double got, double want, double scale, double slack);

// s before it is rounded to the sum's type.
std::vector<float> ReferenceSum(const Problem& problem);

// The largest error of a float32 y, in units where the contract allows kAllowedUnits.
double WorstError(const Problem& problem, const std::vector<float>& y);

// y and y_scales as `problem` stores the float32 `y`: rounded, or quantized as the contract has it.
Outputs Stored(const Problem& problem, const std::vector<float>& y);

// Holds every output to the reference. Returns what is wrong, or "".
std::string Violation(const Problem& problem, const Outputs& outputs);

// The largest error that Violation has seen without a gate or round_normalized, in units.
double WorstErrorSeen();

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_NORM_REFERENCE_H_
