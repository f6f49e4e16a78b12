#include "simd/dispatch/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fusenorm::simd {

#if defined(__x86_64__)

bool HasInt8Dot() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512vnni");
}

bool HasBf16Dot() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512bf16");
}

bool HasAvxVnni() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a >> 4 & 1) != 0;
}

#elif defined(__aarch64__) && defined(__linux__)

// HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack.
bool HasInt8Dot() { return (getauxval(AT_HWCAP) >> 20 & 1) != 0; }
bool HasInt8Matrix() { return HasInt8Dot() && (getauxval(AT_HWCAP2) >> 13 & 1) != 0; }

#elif defined(__aarch64__)

#if defined(__ARM_FEATURE_DOTPROD)  // As on every Mac.
bool HasInt8Dot() { return true; }
#else
bool HasInt8Dot() { return false; }
#endif
bool HasInt8Matrix() { return false; }

#endif

}  // namespace fusenorm::simd
