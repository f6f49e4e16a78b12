#include "runtime/hosts/llama/devices.h"

#include <map>
#include <mutex>
#include <string_view>

#include "runtime/hosts/llama/chains/linear.h"
#include "runtime/hosts/llama/guard.h"
#include "runtime/hosts/llama/runner.h"

namespace fusenorm::llama {
namespace {

// What we have replaced.
struct Theirs {
  LoneBackend::Init* init_backend;
  bool (*cpu_supports)(Device*, const Tensor*);
  bool (*blas_supports)(Device*, const Tensor*);
  void* (*proc_address)(Registration*, const char*);
  void (*set_use_ref)(Backend*, bool);
};
Theirs theirs;

constexpr const char* kSetUseRef = "ggml_backend_cpu_set_use_ref";

struct Wrapped {
  int (*compute)(Backend*, Graph*);
  void (*free)(Backend*);
  std::unique_ptr<Runner> runner;
};

// Never destroyed, since a host may free a backend as it exits.
class Backends {
 public:
  static Backends& All() {
    static auto* const kAll = new Backends;
    return *kAll;
  }

  void Add(Backend* backend, Wrapped wrapped) {
    const std::lock_guard lock(mutex_);
    wrapped_[backend] = std::move(wrapped);
  }
  // Null for a backend that the device did not make.
  Wrapped* Find(Backend* backend) {
    const std::lock_guard lock(mutex_);
    const auto found = wrapped_.find(backend);
    return found == wrapped_.end() ? nullptr : &found->second;
  }
  void Remove(Backend* backend) {
    const std::lock_guard lock(mutex_);
    wrapped_.erase(backend);
  }

 private:
  std::mutex mutex_;
  std::map<Backend*, Wrapped> wrapped_;
};

int Compute(Backend* backend, Graph* graph) {
  int status = kFailed;
  Guard([&] { status = Backends::All().Find(backend)->runner->Compute(graph); });
  return status;
}

void Free(Backend* backend) {
  const auto their_free = Backends::All().Find(backend)->free;
  Backends::All().Remove(backend);
  their_free(backend);
}

Backend* InitBackend(Device* device, const char* parameters) {
  Backend* backend = theirs.init_backend(device, parameters);
  if (backend == nullptr) return nullptr;
  Guard([&] {
    Backends::All().Add(backend,
                        {layouts.compute.In(backend), layouts.free.In(backend),
                         std::make_unique<Runner>(backend, theirs.init_backend, Verbose())});
    layouts.compute.In(backend) = Compute;
    layouts.free.In(backend) = Free;
  });
  return backend;
}

// llama.cpp asks this of a weight that has no memory yet, for each kind of buffer in turn. Those
// that repack come first, and are not the host's plain memory.
bool CpuSupports(Device* device, const Tensor* op) {
  const Tensor* weights = op->src[0];
  const bool would_repack =
      weights != nullptr && weights->data == nullptr && weights->buffer != nullptr &&
      ggml.backend_buft_get_device(ggml.backend_buffer_get_type(weights->buffer)) == device &&
      !ggml.backend_buffer_is_host(weights->buffer);
  return !(would_repack && IsOurProduct(op)) && theirs.cpu_supports(device, op);
}

// BLAS would widen the weights for each call, and cut the graph in two at each product.
bool BlasSupports(Device* device, const Tensor* op) {
  const bool of_attention =
      op->op == Op::kMulMat && op->src[1]->op == Op::kSoftMax && IsProven(Kind::kUnfusedAttention);
  return !of_attention && !IsOurProduct(op) && theirs.blas_supports(device, op);
}

// Not Apple's, which has the use of a matrix unit.
Device* BlasDevice() {
  for (size_t i = 0; i < ggml.backend_dev_count(); ++i) {
    Device* device = ggml.backend_dev_get(i);
    Registration* registration = ggml.backend_dev_backend_reg(device);
    if (registration != nullptr &&
        std::string_view(ggml.backend_reg_name(registration)) == "BLAS" &&
        std::string_view(ggml.backend_dev_description(device)) != "Accelerate") {
      return device;
    }
  }
  return nullptr;
}

// A host that asks for ggml's reference code, as test-backend-ops does, gets just that.
void SetUseRef(Backend* backend, bool use_ref) {
  theirs.set_use_ref(backend, use_ref);
  if (const Wrapped* wrapped = Backends::All().Find(backend))
    layouts.compute.In(backend) = use_ref ? wrapped->compute : Compute;
}

void* ProcAddress(Registration* registration, const char* name) {
  const bool ours = std::string_view(name) == kSetUseRef && theirs.set_use_ref != nullptr;
  return ours ? reinterpret_cast<void*>(SetUseRef) : theirs.proc_address(registration, name);
}

template <class Pointer>
void Replace(Pointer& slot, Pointer ours, Pointer& kept) {
  kept = slot;
  slot = ours;
}

}  // namespace

void WrapDevices() {
  Device* cpu = CpuDevice();
  theirs.set_use_ref = CpuFunction<void(Backend*, bool)>(kSetUseRef);
  Replace(layouts.init_backend.In(cpu), InitBackend, theirs.init_backend);
  Replace(layouts.supports_op.In(cpu), CpuSupports, theirs.cpu_supports);
  Replace(layouts.proc_address.In(ggml.backend_dev_backend_reg(cpu)), ProcAddress,
          theirs.proc_address);
  if (Device* blas = BlasDevice())
    Replace(layouts.supports_op.In(blas), BlasSupports, theirs.blas_supports);
}

}  // namespace fusenorm::llama
