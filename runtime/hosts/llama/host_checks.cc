#include "runtime/hosts/llama/host_checks.h"

#include <algorithm>
#include <cstdlib>

#include "fusenorm/product.h"
#include "runtime/hosts/llama/layouts.h"

namespace fusenorm::llama {
namespace {

constexpr const char* kVerbose = "FUSENORM_LLAMA_VERBOSE";

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

int ApiVersion() {
  return *reinterpret_cast<const int*>(ggml.backend_dev_backend_reg(CpuDevice()));
}

std::string ReasonToStayOut() {
  if (const std::string value = Variable(kVerbose);
      !value.empty() && value != "0" && value != "1") {
    return kVerbose + (" is \"" + value) + "\": it must be 0 or 1";
  }
  const char* kernel = nullptr;
  if (fusenorm_product_kernel(FUSENORM_Q8_0, &kernel) != FUSENORM_OK) return fusenorm_last_error();
  if (std::string_view(kernel) == "baseline" || std::string_view(kernel) == "neon") {
    return "it needs AVX2, or NEON with dotprod";
  }
  if (CpuDevice() == nullptr) return "ggml has no CPU backend";
  if (const int api = ApiVersion(); api < kOldestApi || api > kNewestApi) {
    return "this ggml has backend API " + std::to_string(api) + ", and it knows " +
           std::to_string(kOldestApi) + " to " + std::to_string(kNewestApi);
  }
  return layouts.Find();
}

bool GgmlHas(std::string_view feature) {
  const auto features = CpuFunction<const Feature*(Registration*)>("ggml_backend_get_features");
  if (features == nullptr) return false;
  for (const Feature* each = features(ggml.backend_dev_backend_reg(CpuDevice()));
       each->name != nullptr; ++each) {
    if (each->name == feature) return true;
  }
  return false;
}

bool IsAheadOfGgml(fusenorm_type weights) {
  // By docs/estimates.md: the tile is ahead, and one row is ahead or level.
  constexpr fusenorm_type kAheadWithI8mm[] = {FUSENORM_Q4_1, FUSENORM_Q5_0, FUSENORM_Q5_1,
                                              FUSENORM_Q2_K, FUSENORM_Q3_K, FUSENORM_Q4_K,
                                              FUSENORM_Q5_K, FUSENORM_Q6_K, FUSENORM_TQ2_0};
  static const bool kHasTiles = GgmlHas("AMX_INT8") || GgmlHas("SME");
  static const bool kHasI8mm = GgmlHas("MATMUL_INT8");
  return !kHasTiles && (!kHasI8mm || std::ranges::count(kAheadWithI8mm, weights) != 0);
}

bool Verbose() { return Variable(kVerbose) == "1"; }

}  // namespace fusenorm::llama
