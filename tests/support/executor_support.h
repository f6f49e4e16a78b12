// What the executor's tests share: seeded values and comparisons.

#ifndef FUSENORM_TESTS_SUPPORT_EXECUTOR_SUPPORT_H_
#define FUSENORM_TESTS_SUPPORT_EXECUTOR_SUPPORT_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "fusenorm/fusenorm.h"
#include "runtime/parallel/pool.h"
#include "tests/support/thread_pools.h"

namespace fusenorm {

// Uniform in [-scale, scale].
std::vector<float> Uniform(std::mt19937& random, size_t count, float scale = 1);

// Values in an element type, with exactly what they became.
struct Stored {
  Stored() = default;
  Stored(const std::vector<float>& from, fusenorm_type type);
  fusenorm_input input() const { return {bytes.empty() ? nullptr : bytes.data(), type, 0}; }

  fusenorm_type type = FUSENORM_F32;
  std::vector<std::byte> bytes;
  std::vector<double> values;
};

// Each within `tolerance` times the larger of 1 and the expected magnitude.
testing::AssertionResult Close(std::span<const float> actual, std::span<const double> expected,
                               double tolerance);
testing::AssertionResult SameBits(std::span<const float> a, std::span<const float> b);
// Whether `body` throws Error with this status, and a message that holds `words`.
testing::AssertionResult Refused(const std::function<void()>& body, const std::string& words,
                                 fusenorm_status status = FUSENORM_INVALID_ARGUMENT);

using test::EagerPool;

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_SUPPORT_EXECUTOR_SUPPORT_H_
