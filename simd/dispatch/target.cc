#include "simd/dispatch/target.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include <cstdlib>
#include <string>
#include <string_view>

#include "simd/base/failure.h"

namespace fusenorm::simd {
namespace {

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
#if defined(__x86_64__)
  __builtin_cpu_init();
#endif
#define FUSENORM_DESCRIBE(target, supported) {#target, supported},
  static const Target kTargets[] = {FUSENORM_FOR_EACH_TARGET(FUSENORM_DESCRIBE)};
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

bool HasInt8Dot() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kDotProduct = 1 << 20;  // HWCAP_ASIMDDP, which older headers lack.
  return (getauxval(AT_HWCAP) & kDotProduct) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)  // As on every Mac.
  return true;
#else
  return false;
#endif
}

bool HasBf16Dot() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

size_t ChooseAmong(std::span<const Target> choices) {
  for (const Target& target : CompiledTargets().subspan(ActiveTarget())) {
    for (size_t i = 0; i < choices.size() && target.supported; ++i) {
      if (choices[i].supported && std::string_view(choices[i].name) == target.name) return i;
    }
  }
  return choices.size() - 1;
}

}  // namespace fusenorm::simd
