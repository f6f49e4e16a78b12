#include "runtime/hosts/llama/cpu_device.h"

#include <ggml-backend-impl.h>

#include <map>
#include <mutex>
#include <string_view>

#include "runtime/hosts/llama/backend.h"
#include "runtime/hosts/llama/chains/linear.h"
#include "runtime/hosts/llama/guard.h"

namespace fusenorm::llama {
namespace {

// What we have replaced.
struct Theirs {
  ggml_backend_device_i device;
  ggml_backend_reg_i registration;
  void (*set_use_ref)(ggml_backend_t, bool);
};
Theirs theirs;

constexpr const char* kSetUseRef = "ggml_backend_cpu_set_use_ref";

struct Wrapped {
  ggml_backend_i theirs;
  std::unique_ptr<Backend> ours;
};

// Never destroyed, since a host may free a backend as it exits.
class Backends {
 public:
  static Backends& All() {
    static auto* const kAll = new Backends;
    return *kAll;
  }

  void Add(ggml_backend_t backend, Wrapped wrapped) {
    const std::lock_guard lock(mutex_);
    wrapped_[backend] = std::move(wrapped);
  }
  // Null for a backend that the device did not make.
  Wrapped* Find(ggml_backend_t backend) {
    const std::lock_guard lock(mutex_);
    const auto found = wrapped_.find(backend);
    return found == wrapped_.end() ? nullptr : &found->second;
  }
  void Remove(ggml_backend_t backend) {
    const std::lock_guard lock(mutex_);
    wrapped_.erase(backend);
  }

 private:
  std::mutex mutex_;
  std::map<ggml_backend_t, Wrapped> wrapped_;
};

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  ggml_status status = GGML_STATUS_FAILED;
  Guard([&] { status = Backends::All().Find(backend)->ours->Compute(graph); });
  return status;
}

void Free(ggml_backend_t backend) {
  const auto their_free = Backends::All().Find(backend)->theirs.free;
  Backends::All().Remove(backend);
  their_free(backend);
}

ggml_backend_t InitBackend(ggml_backend_dev_t device, const char* parameters) {
  ggml_backend_t backend = theirs.device.init_backend(device, parameters);
  if (backend == nullptr) return nullptr;
  Guard([&] {
    Backends::All().Add(
        backend, {backend->iface,
                  Backend::For(backend, backend->iface.graph_compute, theirs.device.init_backend)});
    backend->iface.graph_compute = Compute;
    backend->iface.free = Free;
  });
  return backend;
}

// llama.cpp asks this of a weight that has no memory yet, for each kind of buffer in turn. Those
// that repack come first, and are not the host's plain memory.
bool SupportsOp(ggml_backend_dev_t device, const ggml_tensor* op) {
  const ggml_tensor* weights = op->src[0];
  const bool would_repack = weights != nullptr && weights->data == nullptr &&
                            weights->buffer != nullptr &&
                            ggml_backend_buft_get_device(weights->buffer->buft) == device &&
                            !ggml_backend_buffer_is_host(weights->buffer);
  return !(would_repack && IsOurProduct(op)) && theirs.device.supports_op(device, op);
}

// A host that asks for ggml's reference code, as test-backend-ops does, gets just that.
void SetUseRef(ggml_backend_t backend, bool use_ref) {
  theirs.set_use_ref(backend, use_ref);
  if (const Wrapped* wrapped = Backends::All().Find(backend)) {
    backend->iface.graph_compute = use_ref ? wrapped->theirs.graph_compute : Compute;
  }
}

void* GetProcAddress(ggml_backend_reg_t registration, const char* name) {
  const bool ours = std::string_view(name) == kSetUseRef && theirs.set_use_ref != nullptr;
  return ours ? reinterpret_cast<void*>(SetUseRef)
              : theirs.registration.get_proc_address(registration, name);
}

}  // namespace

bool WrapCpuDevice(ggml_backend_dev_t cpu) {
  if (cpu->iface.init_backend == InitBackend) return false;
  theirs = {cpu->iface, cpu->reg->iface,
            reinterpret_cast<decltype(Theirs::set_use_ref)>(
                ggml_backend_reg_get_proc_address(cpu->reg, kSetUseRef))};
  cpu->iface.init_backend = InitBackend;
  cpu->iface.supports_op = SupportsOp;
  cpu->reg->iface.get_proc_address = GetProcAddress;
  return true;
}

}  // namespace fusenorm::llama
