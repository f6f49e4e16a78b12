// What the programs made of plain loops share: OpenMP over rows, and branch-free conversions.

#ifndef FUSENORM_BENCH_NORMS_PROGRAMS_PLAIN_CODE_H_
#define FUSENORM_BENCH_NORMS_PROGRAMS_PLAIN_CODE_H_

#include <bit>
#include <cstddef>
#include <cstdint>

#include "bench/norms/harness/bench_program.h"
#include "simd/base/elements.h"

namespace fusenorm::bench {

// A call of body(begin, end) for each thread's share of the rows.
template <class Body>
Call OverRows(size_t rows, int threads, Body body) {
  if (threads == 1 || rows == 1) return {[=] { body(size_t{0}, rows); }};
#ifdef _OPENMP
  return {[=] {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int i = 0; i < threads; ++i) body(rows * i / threads, rows * (i + 1) / threads);
  }};
#else
  throw Unsupported("built without OpenMP");
#endif
}

inline void Store(float value, float& to) { to = value; }

// To nearest even, with no care for NaN.
inline void Store(float value, Bf16& to) {
  const auto bits = std::bit_cast<uint32_t>(value);
  to.bits = static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_PROGRAMS_PLAIN_CODE_H_
