// What ggml loads. It registers a name and no device, and wraps the CPU's.

#include <dlfcn.h>
#include <ggml-backend-impl.h>

#include <mutex>

#include "fusenorm/product.h"
#include "runtime/hosts/llama/cpu_device.h"
#include "runtime/hosts/llama/guard.h"
#include "runtime/hosts/llama/host_checks.h"

namespace fusenorm::llama {
namespace {

constexpr const char* kName = "fusenorm";

ggml_backend_reg_t Registration() {
  static ggml_backend_reg registration = [] {
    ggml_backend_reg_i calls{};
    calls.get_name = [](ggml_backend_reg_t) { return kName; };
    calls.get_device_count = [](ggml_backend_reg_t) -> size_t { return 0; };
    return ggml_backend_reg{GGML_BACKEND_API_VERSION, calls, nullptr};
  }();
  return &registration;
}

// Either way it says so. llama.cpp's programs hide ggml's INFO by default, and always show NONE.
bool Start() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const std::string reason = ReasonToStayOut(); !reason.empty()) {
    GGML_LOG_ERROR("fusenorm: the plug-in stays out: %s\n", reason.c_str());
    return false;
  }
  const char* kernel = "";
  fusenorm_product_kernel(FUSENORM_Q8_0, &kernel);
  if (WrapCpuDevice(CpuDevice())) {
    GGML_LOG("fusenorm %s is at work in the CPU backend, with %s\n", fusenorm_version(), kernel);
  }
  return true;
}

}  // namespace
}  // namespace fusenorm::llama

// On null, the program goes on as it would without us.
extern "C" FUSENORM_API ggml_backend_reg_t ggml_backend_init() {
  namespace llama = fusenorm::llama;
  bool started = false;
  llama::Guard([&] { started = llama::Start(); });
  return started ? llama::Registration() : nullptr;
}

// Where llama.cpp's CPU backend is linked in, as by default, llama-server and most of its other
// programs never read GGML_BACKEND_PATH. Named in LD_PRELOAD instead, we get this call first.
extern "C" FUSENORM_API void llama_backend_init() {
  const auto theirs = reinterpret_cast<void (*)()>(dlsym(RTLD_NEXT, "llama_backend_init"));
  if (theirs == nullptr) return;
  theirs();
  Dl_info self{};
  if (ggml_backend_reg_by_name(fusenorm::llama::kName) == nullptr &&
      dladdr(fusenorm::llama::kName, &self) != 0) {
    ggml_backend_load(self.dli_fname);
  }
}
