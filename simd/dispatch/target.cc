#include "simd/dispatch/target.h"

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

size_t ChooseAmong(std::span<const Target> choices) {
  for (const Target& target : CompiledTargets().subspan(ActiveTarget())) {
    for (size_t i = 0; i < choices.size() && target.supported; ++i) {
      if (choices[i].supported && std::string_view(choices[i].name) == target.name) return i;
    }
  }
  return choices.size() - 1;
}

}  // namespace fusenorm::simd
