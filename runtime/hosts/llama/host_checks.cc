#include "runtime/hosts/llama/host_checks.h"

#include <ggml-backend-impl.h>

#include <cstdlib>
#include <string_view>
#include <utility>

#include "fusenorm/product.h"

namespace fusenorm::llama {
namespace {

constexpr const char* kVerbose = "FUSENORM_LLAMA_VERBOSE";

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// ggml's ops and structs change more often than its backend API's version does.
bool IsOurGgml() {
  const std::string_view version = ggml_version();
  if (version.substr(0, version.find('-')) != FUSENORM_GGML_VERSION) return false;
  constexpr std::pair<ggml_op, std::string_view> kOps[] = {
      {GGML_OP_ADD, "ADD"},
      {GGML_OP_MUL, "MUL"},
      {GGML_OP_NORM, "NORM"},
      {GGML_OP_RMS_NORM, "RMS_NORM"},
      {GGML_OP_MUL_MAT, "MUL_MAT"},
      {GGML_OP_RESHAPE, "RESHAPE"},
      {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"},
      {GGML_OP_UNARY, "UNARY"},
      {GGML_OP_CUSTOM, "CUSTOM"},
      {GGML_OP_GLU, "GLU"}};
  for (const auto& [op, name] : kOps) {
    if (ggml_op_name(op) != name) return false;
  }
  return true;
}

bool HasMatrixFeature() {
  ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(CpuDevice());
  const auto features = reinterpret_cast<ggml_backend_get_features_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_get_features"));
  for (const ggml_backend_feature* feature = features(cpu); feature->name != nullptr; ++feature) {
    const std::string_view name = feature->name;
    if (name == "AMX_INT8" || name == "MATMUL_INT8" || name == "SME") return true;
  }
  return false;
}

}  // namespace

std::string ReasonToStayOut() {
  if (!IsOurGgml()) {
    return std::string("it was built for other sources, of ggml " FUSENORM_GGML_VERSION
                       ", than this program's, of ggml ") +
           ggml_version() + ": build it again with FUSENORM_LLAMA_CPP_DIR at those";
  }
  if (const std::string value = Setting(kVerbose); !value.empty() && value != "0" && value != "1") {
    return kVerbose + (" is \"" + value) + "\": it must be 0 or 1";
  }
  const char* kernel = nullptr;
  if (fusenorm_product_kernel(FUSENORM_Q8_0, &kernel) != FUSENORM_OK) return fusenorm_last_error();
  if (std::string_view(kernel) == "baseline" || std::string_view(kernel) == "neon") {
    return "it needs AVX2, or NEON with dotprod";
  }
  if (CpuDevice() == nullptr) return "ggml has no CPU backend";
  // ggml would compare the versions only after we had wrapped its device.
  if (const int api = ggml_backend_dev_backend_reg(CpuDevice())->api_version;
      api != GGML_BACKEND_API_VERSION) {
    return "it was built for ggml's backend API " + std::to_string(GGML_BACKEND_API_VERSION) +
           ", and this program has " + std::to_string(api);
  }
  return "";
}

bool GgmlHasMatrixInstructions() {
  static const bool kHas = HasMatrixFeature();
  return kHas;
}

bool Verbose() { return Setting(kVerbose) == "1"; }

}  // namespace fusenorm::llama
