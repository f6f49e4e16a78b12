// A channel norm as values: how to run it from guarded memory, and what the reference says of it.

#ifndef FUSENORM_TESTS_SUPPORT_CHANNEL_PROBLEM_H_
#define FUSENORM_TESTS_SUPPORT_CHANNEL_PROBLEM_H_

#include <functional>
#include <string>

#include "tests/support/norm_problem.h"

namespace fusenorm::test {

struct ChannelProblem {
  fusenorm_channel_args shape;  // Everything but the operands, and y's type.
  Matrix x = {};
  Matrix weight = {};
  Matrix bias = {};
  Matrix running_mean = {};
  Matrix running_variance = {};

  size_t size() const { return shape.batch * shape.channels * shape.spatial; }
};

struct ChannelOutputs {
  Bytes y, mean, variance;
  bool operator==(const ChannelOutputs&) const = default;
};

// Throws if the call fails. Without `run`, it is made on the calling thread.
ChannelOutputs Solve(const ChannelProblem& problem, const Placement& placement = {},
                     const std::function<fusenorm_status(const fusenorm_channel_args&)>& run = {});

// What is wrong with the outputs, or "".
std::string Violation(const ChannelProblem& problem, const ChannelOutputs& outputs);

ChannelProblem RandomChannelProblem(Seeded& random);

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_CHANNEL_PROBLEM_H_
