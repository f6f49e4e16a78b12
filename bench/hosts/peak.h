// What this machine's cores and memory can do at most, on all of OpenMP's threads.

#ifndef FUSENORM_BENCH_HOSTS_PEAK_H_
#define FUSENORM_BENCH_HOSTS_PEAK_H_

#include <omp.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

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
// Runs the instructions for each of 12 sums, where \n is its register's number.
#define FUSENORM_RATE_OF(instructions)                                                           \
  [] {                                                                                           \
    constexpr int kTurns = 500'000;                                                              \
    const double start = omp_get_wtime();                                                        \
    _Pragma("omp parallel") asm volatile(                                                        \
        "vzeroall; mov %0, %%eax; 1:\n.irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions           \
        "\n.endr\ndec %%eax; jnz 1b; vzeroupper" ::"i"(kTurns)                                   \
        : "eax", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
          "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                 \
    return 12.0 * kTurns * omp_get_max_threads() / (omp_get_wtime() - start);                    \
  }()
#endif

// With the instructions that this kernel has for the type, and nothing else. Infinite if unknown.
inline double PeakProductsASecond([[maybe_unused]] std::string_view kernel,
                                  [[maybe_unused]] fusenorm_type type) {
#ifdef __x86_64__
  if (kernel == "avx512_vnni") return 64 * FUSENORM_RATE_OF("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n");
  if (kernel == "avx512" && type == FUSENORM_BF16 && __builtin_cpu_supports("avx512bf16")) {
    return 32 * FUSENORM_RATE_OF("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\n");
  }
  if (kernel == "avx512") return 16 * FUSENORM_RATE_OF("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\n");
  if (kernel == "avx2" && type <= FUSENORM_BF16)
    return 8 * FUSENORM_RATE_OF("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\n");
  if (kernel == "avx2") {
    return 32 * FUSENORM_RATE_OF(
                    "vpmaddubsw %%ymm14, %%ymm15, %%ymm13; vpaddw %%ymm13, %%ymm\\n, %%ymm\\n");
  }
#endif
  return INFINITY;
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_HOSTS_PEAK_H_
