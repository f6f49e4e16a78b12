// The norms as anyone would write them, left to -O3 -march=native -ffast-math.

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "bench/norms/harness/bench_program.h"
#include "bench/norms/programs/plain_code.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace fusenorm::bench {
namespace {

template <class T>
void AddRow(const T* x, const T* residual, T* __restrict sum, size_t cols) {
  for (size_t i = 0; i < cols; ++i) Store(ToFloat(x[i]) + ToFloat(residual[i]), sum[i]);
}

template <class T>
void NormRow(const T* x, const float* weight, const float* bias, T* __restrict y, size_t cols) {
  float squares = 0;
  if (bias == nullptr) {
    for (size_t i = 0; i < cols; ++i) squares += ToFloat(x[i]) * ToFloat(x[i]);
    const float scale = 1 / std::sqrt(squares / cols + kEps);
    for (size_t i = 0; i < cols; ++i) Store(ToFloat(x[i]) * scale * weight[i], y[i]);
    return;
  }
  float total = 0;
  for (size_t i = 0; i < cols; ++i) total += ToFloat(x[i]);
  const float mean = total / cols;
  for (size_t i = 0; i < cols; ++i) squares += (ToFloat(x[i]) - mean) * (ToFloat(x[i]) - mean);
  const float scale = 1 / std::sqrt(squares / cols + kEps);
  for (size_t i = 0; i < cols; ++i)
    Store((ToFloat(x[i]) - mean) * scale * weight[i] + bias[i], y[i]);
}

template <class T>
void NormRows(const Workload& work, size_t begin, size_t end) {
  const size_t cols = work.spec.cols;
  for (size_t at = begin * cols; at < end * cols; at += cols) {
    const T* input = static_cast<const T*>(work.x) + at;
    if (work.spec.add) {
      T* sum = static_cast<T*>(work.sum) + at;
      AddRow(input, static_cast<const T*>(work.residual) + at, sum, cols);
      input = sum;
    }
    NormRow(input, work.weight_f32, work.bias_f32, static_cast<T*>(work.y) + at, cols);
  }
}

// GCC 12 converts float16 one value at a time on x86, which would make these loops an easy win.
// So rows go through float32, by the CPU's vector conversions.
void Widen(const F16* from, float* __restrict to, size_t count) {
  size_t i = 0;
#if defined(__F16C__)
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
#elif defined(__aarch64__)
  for (; i < count; ++i) to[i] = reinterpret_cast<const __fp16*>(from)[i];
#endif
  for (; i < count; ++i) to[i] = ToFloat(from[i]);
}

void Narrow(const float* from, F16* __restrict to, size_t count) {
  size_t i = 0;
#if defined(__F16C__)
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
#elif defined(__aarch64__)
  for (; i < count; ++i) reinterpret_cast<__fp16*>(to)[i] = from[i];
#endif
  for (; i < count; ++i) to[i] = FromFloat<F16>(from[i]);
}

constexpr size_t kWidestRow = 8192;

template <>
void NormRows<F16>(const Workload& work, size_t begin, size_t end) {
  alignas(64) thread_local float input[kWidestRow];
  alignas(64) thread_local float other[kWidestRow];
  const size_t cols = work.spec.cols;
  for (size_t at = begin * cols; at < end * cols; at += cols) {
    Widen(static_cast<const F16*>(work.x) + at, input, cols);
    if (work.spec.add) {
      Widen(static_cast<const F16*>(work.residual) + at, other, cols);
      for (size_t i = 0; i < cols; ++i) input[i] += other[i];
      Narrow(input, static_cast<F16*>(work.sum) + at, cols);
    }
    NormRow(input, work.weight_f32, work.bias_f32, other, cols);
    Narrow(other, static_cast<F16*>(work.y) + at, cols);
  }
}

std::vector<Way> Ways(Workload& work, int threads) {
  if (work.spec.type == FUSENORM_F16 && work.spec.cols > kWidestRow) {
    throw Unsupported("the float16 loops take rows of up to 8192");
  }
  const auto rows = VisitFloat(work.spec.type, []<class T>(T) { return &NormRows<T>; });
  return {{"two passes", [&work, rows, threads] {
             return OverRows(work.spec.rows, threads,
                             [&work, rows](size_t begin, size_t end) { rows(work, begin, end); });
           }}};
}

std::string Version() { return FUSENORM_BENCH_COMPILER; }

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return NormMain(argc, argv, {Version, IsPlainRowCase, Ways});
}
