#include "simd/dispatch/target.h"

#include <cstdlib>
#include <string>
#include <string_view>

#include "simd/base/failure.h"

namespace fusenorm::simd {
namespace {

bool CpuSupports([[maybe_unused]] std::string_view target) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with these has F16C too, which not all compilers can ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  if (target == "avx2") return avx2;
  if (target == "avx512") {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512cd");
  }
#endif
  return true;  // NEON is part of AArch64.
}

size_t Choose(const std::string& wanted) {
  const std::span<const Target> targets = CompiledTargets();
  std::string choices;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!targets[i].supported) continue;
    if (wanted.empty() || wanted == targets[i].name) return i;
    choices.append(choices.empty() ? "" : ", ").append(targets[i].name);
  }
  Fail(FUSENORM_UNSUPPORTED,
       "FUSENORM_TARGET is \"%s\", which this CPU cannot run: unset it, or choose from %s",
       wanted.c_str(), choices.c_str());
}

}  // namespace

std::span<const Target> CompiledTargets() {
#define FUSENORM_DESCRIBE(target, unused) {#target, CpuSupports(#target)},
  static const Target kTargets[] = {FUSENORM_FOR_EACH_TARGET(FUSENORM_DESCRIBE, )};
#undef FUSENORM_DESCRIBE
  return kTargets;
}

size_t ActiveTarget() {
  static const size_t kActive = [] {
    const char* wanted = std::getenv("FUSENORM_TARGET");
    return Choose(wanted == nullptr ? "" : wanted);
  }();
  return kActive;
}

}  // namespace fusenorm::simd
