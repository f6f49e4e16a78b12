// What this machine's cores and memory can do at most, on all of OpenMP's threads.

#ifndef FUSENORM_BENCH_BLOCK_PEAK_H_
#define FUSENORM_BENCH_BLOCK_PEAK_H_

#include <omp.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "bench/driver/contender.h"
#include "fusenorm/fusenorm.h"

namespace fusenorm::bench {

// One word of each cache line, in order.
inline void ReadOnAllThreads(const void* data, size_t bytes) {
  const auto* words = static_cast<const volatile uint64_t*>(data);
#pragma omp parallel for schedule(static)
  for (size_t i = 0; i < bytes / 8; i += 8) {
    __builtin_prefetch(const_cast<const uint64_t*>(words) + i + 512);
    static_cast<void>(words[i] + 0);
  }
}

#ifdef __x86_64__
// Runs the instructions, which make `each` products, for 12 sums in turn. \n is a sum's register.
#define FUSENORM_MULTIPLY_BY(each, instructions)                                               \
  _Pragma("omp parallel") asm volatile(                                                        \
      "vzeroall; mov %0, %%rax; 1:\n.irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions           \
      "\n.endr\ndec %%rax; jnz 1b; vzeroupper" ::"r"(1 + products / 12 / (each) /              \
                                                             omp_get_max_threads())            \
      : "rax", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")
#endif

// With the instructions that this kernel has for the type, and nothing else. Nothing if unknown.
inline void MultiplyOnAllThreads([[maybe_unused]] std::string_view kernel,
                                 [[maybe_unused]] fusenorm_type type,
                                 [[maybe_unused]] int64_t products) {
#ifdef __x86_64__
  if (kernel == "avx512_vnni") {
    FUSENORM_MULTIPLY_BY(64, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\n");
  } else if (kernel == "avx512" && type == FUSENORM_BF16 && __builtin_cpu_supports("avx512bf16")) {
    FUSENORM_MULTIPLY_BY(32, "vdpbf16ps %%zmm14, %%zmm15, %%zmm\\n");
  } else if (kernel == "avx512") {
    FUSENORM_MULTIPLY_BY(16, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\n");
  } else if (kernel == "avx2" && type <= FUSENORM_BF16) {
    FUSENORM_MULTIPLY_BY(8, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\n");
  } else if (kernel == "avx2") {
    FUSENORM_MULTIPLY_BY(
        32, "vpmaddubsw %%ymm14, %%ymm15, %%ymm13; vpaddw %%ymm13, %%ymm\\n, %%ymm\\n");
  }
#endif
}

inline Way SlowerOf(const Call& read, const Call& multiply) {
  const bool reads = BestSeconds(read) > BestSeconds(multiply);
  return {reads ? "reading" : "multiplying", [call = reads ? read : multiply] { return call; }};
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_BLOCK_PEAK_H_
