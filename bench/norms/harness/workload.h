// A case's seeded inputs and its outputs, with the same values and placement in every program.

#ifndef FUSENORM_BENCH_NORMS_HARNESS_WORKLOAD_H_
#define FUSENORM_BENCH_NORMS_HARNESS_WORKLOAD_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "bench/norms/harness/bench_case.h"
#include "fusenorm/rope.h"
#include "simd/base/elements.h"

namespace fusenorm::bench {

class Workload {
 public:
  explicit Workload(Case what);

  // Zeroed memory that lives as long as the workload. Like the operands, it starts 64 bytes into a
  // page, which is where glibc's posix_memalign, and so PyTorch, puts a large tensor.
  void* Allocate(size_t size);

  // Fills the outputs with NaN, so that one answer cannot pass for the next.
  void SpoilOutputs();

  const Case spec;
  size_t bytes = 0;  // Of the tensors that a call reads and writes, each counted once.

  // Null where the case has none. RMSNorm has no bias.
  void* x = nullptr;
  void* residual = nullptr;
  void* weight = nullptr;
  void* bias = nullptr;
  void* sum = nullptr;
  void* y = nullptr;
  // The same values as `weight` and `bias`, for libraries that want them in float32.
  float* weight_f32 = nullptr;
  float* bias_f32 = nullptr;
  float* running_mean = nullptr;
  float* running_variance = nullptr;

  // The call in fusenorm's terms: `image_args` if the case is an image, and otherwise `args`.
  fusenorm_args args{};
  fusenorm_channel_args image_args{};
  fusenorm_rope_args rope_args{};  // If it has tokens, the call; `args` is then its norm.

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };

  void* Reserve(size_t size);
  void* Output(size_t size);
  void* Noise(size_t count, fusenorm_type type, float mean, float deviation);
  float* Widened(const void* values, size_t count);
  void DescribeImage();
  void DescribeRows();
  void DescribeOption();
  void DescribeRope();

  uint32_t next_seed_ = 1;
  std::vector<std::unique_ptr<void, Free>> blocks_;
  std::vector<std::span<std::byte>> outputs_;
};

// Element `index` of an array of a type that IsFloat.
inline float ElementAt(const void* values, fusenorm_type type, size_t index) {
  return VisitFloat(type,
                    [&]<class T>(T) { return ToFloat(static_cast<const T*>(values)[index]); });
}

// The size of a dense row of any type.
inline size_t RowBytes(fusenorm_type type, size_t cols) { return InfoOf(type).BytesOf(cols); }

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_HARNESS_WORKLOAD_H_
