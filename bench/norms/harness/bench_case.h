// The cases that every benchmark program is offered.

#ifndef FUSENORM_BENCH_NORMS_HARNESS_BENCH_CASE_H_
#define FUSENORM_BENCH_NORMS_HARNESS_BENCH_CASE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "fusenorm/fusenorm.h"

namespace fusenorm::bench {

inline constexpr float kEps = 1e-5f;

enum class Op {
  kLayerNorm,
  kRmsNorm,
  kGroupNorm,
  kInstanceNorm,
  kBatchNorm,
  kRunningBatchNorm,
};

// What a case asks for beyond the norm, its weight, its bias and the residual add.
enum class Option {
  kNone,
  kXBias,
  kXScale,
  kWeightOffset,
  kHeads,
  kGateAfter,
  kGateBefore,
  kToBf16,
  kRoundNormalized,
  kUnroundedSum,
  kStatistics,
  kRope,
  kRopeInterleaved,
  kXNorm,
  kAdaLn,
  kL2,
  kInt8,
  kInt8Fixed,
  kQ8_0,
  kQ8_K,
  kAlwaysSplit,  // Hands a share to each thread, whatever the pool's cutoffs say.
};

struct Image {
  size_t batch = 0;
  size_t channels = 0;
  size_t side = 0;
  size_t groups = 0;  // Of GroupNorm, or `channels` for the other norms.
  bool channels_last = false;

  size_t spatial() const { return side * side; }
};

struct Case {
  std::string topic;
  Op op = Op::kLayerNorm;
  bool add = false;  // Adds a residual and stores the sum.
  Option option = Option::kNone;
  fusenorm_type type = FUSENORM_F32;
  size_t rows = 0;  // An image counts as batch * channels rows of `spatial` elements.
  size_t cols = 0;
  Image image{};
  float mean = 0.1f;        // Of x, whose standard deviation is 2.
  double idle_seconds = 0;  // How long the workers are left without work before each call.

  bool is_image() const { return image.batch != 0; }
  size_t elements() const { return rows * cols; }

  // "topic/op/type/shape", which the report reads.
  std::string Name() const;
};

// Which of a library's two operators can compute an image case. InstanceNorm is GroupNorm with a
// group per channel, and on a single sample it is also BatchNorm.
inline bool IsGroupNorm(const Case& spec) {
  return spec.op == Op::kGroupNorm || spec.op == Op::kInstanceNorm ||
         (spec.op == Op::kBatchNorm && spec.image.batch == 1);
}
inline bool IsBatchNorm(const Case& spec) {
  return spec.op == Op::kBatchNorm || spec.op == Op::kRunningBatchNorm ||
         (spec.op == Op::kInstanceNorm && spec.image.batch == 1);
}

std::vector<Case> AllCases();

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_HARNESS_BENCH_CASE_H_
