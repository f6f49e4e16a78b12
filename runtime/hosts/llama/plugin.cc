// What ggml loads: a device that offers llama.cpp a buffer type for its weights, and a backend.

#include <dlfcn.h>
#include <ggml-backend-impl.h>

#include <stdexcept>
#include <string_view>

#include "runtime/hosts/llama/backend.h"
#include "runtime/hosts/llama/guard.h"
#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/patterns.h"
#include "runtime/hosts/llama/weights.h"

namespace fusenorm::llama {
namespace {

constexpr const char* kName = "fusenorm";

ggml_backend_reg_t Registration();

ggml_backend_dev_t Device() {
  static ggml_backend_device device = [] {
    ggml_backend_device_i calls{};
    calls.get_name = [](ggml_backend_dev_t) { return kName; };
    calls.get_description = [](ggml_backend_dev_t) { return "fusenorm's kernels, on the CPU"; };
    calls.get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) { *free = *total = 0; };
    calls.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    calls.get_props = [](ggml_backend_dev_t self, ggml_backend_dev_props* props) {
      *props = {};
      props->name = kName;
      props->description = ggml_backend_dev_description(self);
      props->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
      props->caps.mmap_support = true;
    };
    calls.init_backend = [](ggml_backend_dev_t, const char*) { return CreateBackend(); };
    calls.get_buffer_type = WeightsBufferType;
    // llama.cpp asks only where to put a weight, since the backend answers as the CPU.
    calls.supports_op = [](ggml_backend_dev_t, const ggml_tensor* op) {
      // A norm's weight that stayed in the file would keep a huge page of it resident.
      const bool row = (op->op == GGML_OP_MUL || op->op == GGML_OP_ADD) &&
                       ggml_is_vector(op->src[1]) && op->src[1]->type == GGML_TYPE_F32;
      return (row || CanReadPacked(op)) && !GgmlHasMatrixInstructions();
    };
    calls.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
      return ggml_backend_dev_supports_buft(CpuDevice(), type);
    };
    return ggml_backend_device{calls, Registration(), nullptr};
  }();
  return &device;
}

ggml_backend_reg_t Registration() {
  static ggml_backend_reg registration = [] {
    ggml_backend_reg_i calls{};
    calls.get_name = [](ggml_backend_reg_t) { return kName; };
    calls.get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; };
    calls.get_device = [](ggml_backend_reg_t, size_t) { return Device(); };
    // Those of the CPU's functions that set a backend up suit ours too.
    calls.get_proc_address = [](ggml_backend_reg_t, const char* name) {
      const bool ours = std::string_view(name).starts_with("ggml_backend_set_");
      return ours ? ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(CpuDevice()),
                                                      name)
                  : nullptr;
    };
    return ggml_backend_reg{GGML_BACKEND_API_VERSION, calls, nullptr};
  }();
  return &registration;
}

}  // namespace
}  // namespace fusenorm::llama

// ggml then compares the API's version. On null, the program goes on as it would without us.
extern "C" FUSENORM_API ggml_backend_reg_t ggml_backend_init() {
  namespace llama = fusenorm::llama;
  const bool fits = llama::Guard([] {
    const std::string reason = llama::ReasonToStayOut(llama::Device());
    if (!reason.empty()) throw std::runtime_error("the plug-in stays out: " + reason);
  });
  return fits ? llama::Registration() : nullptr;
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
