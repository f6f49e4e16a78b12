#include "tests/support/executor_support.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "fusenorm/fusenorm.hpp"
#include "simd/base/elements.h"

namespace fusenorm {

std::vector<float> Uniform(std::mt19937& random, size_t count, float scale) {
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<float>(random() >> 8) * 0x1p-23f - 1) * scale;
  return values;
}

Stored::Stored(const std::vector<float>& from, fusenorm_type type)
    : type(type), bytes(from.size() * ElementBytes(type)), values(from.size()) {
  VisitFloat(type, [&]<class T>(T) {
    for (size_t i = 0; i < from.size(); ++i) {
      const T element = FromFloat<T>(from[i]);
      std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
      values[i] = ToFloat(element);
    }
  });
}

testing::AssertionResult Close(std::span<const float> actual, std::span<const double> expected,
                               double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (error <= tolerance * std::max(1.0, std::abs(expected[i]))) continue;
    return testing::AssertionFailure()
           << "[" << i << "] is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult SameBits(std::span<const float> a, std::span<const float> b) {
  if (a.size() != b.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::bit_cast<uint32_t>(a[i]) == std::bit_cast<uint32_t>(b[i])) continue;
    return testing::AssertionFailure() << "[" << i << "] is " << a[i] << " and " << b[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Refused(const std::function<void()>& body, const std::string& words,
                                 fusenorm_status status) {
  try {
    body();
  } catch (const Error& error) {
    if (error.status() == status && std::string(error.what()).find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "status " << error.status() << ": " << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

}  // namespace fusenorm
