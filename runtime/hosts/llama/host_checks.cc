#include "runtime/hosts/llama/host_checks.h"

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
      {GGML_OP_GET_ROWS, "GET_ROWS"},
      {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"},
      {GGML_OP_UNARY, "UNARY"},
      {GGML_OP_CUSTOM, "CUSTOM"},
      {GGML_OP_GLU, "GLU"}};
  for (const auto& [op, name] : kOps) {
    if (ggml_op_name(op) != name) return false;
  }
  return true;
}

}  // namespace

std::string ReasonToStayOut(ggml_backend_dev_t own) {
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
  // BLAS would read packed weights as plain ones, and a GPU would no longer get large batches.
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    if (device == own || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU) continue;
    return std::string("it works with the CPU alone, and this program also has the device ") +
           ggml_backend_dev_name(device);
  }
  return "";
}

bool GgmlHasMatrixInstructions() {
  ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(CpuDevice());
  const auto features = reinterpret_cast<ggml_backend_get_features_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_get_features"));
  for (const ggml_backend_feature* feature = features(cpu); feature->name != nullptr; ++feature) {
    const std::string_view name = feature->name;
    if (name == "AMX_INT8" || name == "MATMUL_INT8" || name == "SME") return true;
  }
  return false;
}

bool Verbose() { return Setting(kVerbose) == "1"; }

}  // namespace fusenorm::llama
