// The ways in. The plug-in registers a name and no device, and wraps the CPU's.

#include <atomic>
#include <cstdio>
#include <mutex>

#include "fusenorm/product.h"
#include "runtime/hosts/llama/devices.h"
#include "runtime/hosts/llama/guard.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/kinds.h"
#include "runtime/hosts/llama/layouts.h"
#include "runtime/hosts/llama/self_test.h"

namespace fusenorm::llama {
namespace {

std::mutex mutex;
thread_local bool starting = false;
bool at_work = false;
char status[512] = "";

Registration* OurRegistration() {
  static struct {
    int api_version;
    void* slots[kMostSlots];
  } memory{ApiVersion(), {}};
  auto* registration = reinterpret_cast<Registration*>(&memory);
  layouts.name.In(registration) = [](Registration*) { return "fusenorm"; };
  layouts.device_count.In(registration) = [](Registration*) -> size_t { return 0; };
  return registration;
}

std::string Start(const Library& library) {
  std::string reason = ggml.Find(library);
  if (reason.empty()) reason = ReasonToStayOut();
  const std::string left = reason.empty() ? ProveKinds() : "";
  if (reason.empty() && proven_kinds == 0) reason = "it agrees with this ggml on none of its ops";
  if (!reason.empty()) return "fusenorm: the plug-in stays out: " + reason;
  StayLoaded();
  WrapDevices();
  at_work = true;
  const char* kernel = "";
  fusenorm_product_kernel(FUSENORM_Q8_0, &kernel);
  std::string line = std::string("fusenorm ") + fusenorm_version() +
                     " is at work in the CPU backend, with " + kernel;
  if (std::string_view(kernel).starts_with("avx") && !GgmlHas("AVX2"))
    line += "; this ggml was built without AVX2";
  return left.empty() ? line : line + "; it leaves to ggml: " + left;
}

// The first time, it says how that went. Returns null if the program goes on as it would without
// us.
Registration* StartIn(const void* ggml_code, bool in_log) noexcept {
  Registration* registration = nullptr;
  starting = true;
  Guard([&] {
    const std::lock_guard lock(mutex);
    const Library library(ggml_code);
    if (!at_work) {
      std::snprintf(status, sizeof(status), "%s", Start(library).c_str());
      // llama.cpp's programs hide ggml's INFO by default, and always show NONE.
      in_log&& ggml.log_internal.pointer != nullptr
          ? ggml.log_internal(at_work ? kLogAlways : kLogError, "%s\n", +status)
          : void(std::fprintf(stderr, "%s\n", status));
    }
    // A process may have a second ggml.
    if (at_work && library.Find("ggml_init") == reinterpret_cast<void*>(ggml.init.pointer))
      registration = OurRegistration();
  });
  starting = false;
  return registration;
}

size_t CountDevices(const void* ours, const void* caller) {
  void* theirs = ReplacedFunction("ggml_backend_dev_count", ours, caller);
  if (theirs == nullptr) return 0;
  static std::atomic<bool> tried = false;
  if (!starting && !tried) {
    starting = true;  // Asking for the CPU counts the devices too.
    const auto by_type =
        reinterpret_cast<Device* (*)(int)>(Library(theirs).Find("ggml_backend_dev_by_type"));
    const bool ready = by_type != nullptr && by_type(kCpuDeviceType) != nullptr;
    starting = false;
    // Many programs silence the log before this, and whoever preloads the plug-in has asked for it.
    Registration* registration =
        ready && !tried.exchange(true) && !at_work ? StartIn(theirs, /*in_log=*/false) : nullptr;
    if (registration != nullptr) ggml.backend_register(registration);
  }
  return reinterpret_cast<size_t (*)()>(theirs)();
}

}  // namespace
}  // namespace fusenorm::llama

// What ggml calls for GGML_BACKEND_PATH and ggml_backend_load.
extern "C" FUSENORM_API void* ggml_backend_init() {
  return fusenorm::llama::StartIn(__builtin_return_address(0), /*in_log=*/true);
}

// Named in LD_PRELOAD, we get this call first. llama.cpp makes it before it places any weight, and
// rpc-server before it starts a backend, whether or not they read GGML_BACKEND_PATH.
extern "C" FUSENORM_API size_t ggml_backend_dev_count() {
  size_t count = 0;
  const void* caller = __builtin_return_address(0);
  fusenorm::llama::Guard([&] {
    count = fusenorm::llama::CountDevices(reinterpret_cast<void*>(ggml_backend_dev_count), caller);
  });
  return count;
}

// The line that it said as it started, or "".
extern "C" FUSENORM_API const char* fusenorm_llama_status() { return fusenorm::llama::status; }
