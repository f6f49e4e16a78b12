// Checks abi.h's structs against the host's ggml, and finds what differs from one version to the
// next.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_LAYOUTS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_LAYOUTS_H_

#include <memory>
#include <string>

#include "runtime/hosts/llama/abi.h"

namespace fusenorm::llama {

// A function pointer in one of ggml's objects.
template <class Object, class Signature>
struct Slot {
  Signature*& In(Object* object) const { return reinterpret_cast<Signature**>(object)[index]; }

  size_t index = 0;
};

struct Layouts {
  // Returns why this ggml's are not those that we know, or "".
  std::string Find();

  bool has_compute_flag = false;
  bool has_use_counts = false;
  bool has_uid = false;

  Slot<Registration, const char*(Registration*)> name;
  Slot<Registration, size_t(Registration*)> device_count;
  Slot<Registration, void*(Registration*, const char*)> proc_address;
  Slot<Device, Backend*(Device*, const char*)> init_backend;
  Slot<Device, bool(Device*, const Tensor*)> supports_op;
  Slot<Backend, void(Backend*)> free;
  Slot<Backend, int(Backend*, Graph*)> compute;
};
// Set once, before anything is wrapped.
inline Layouts layouts;

// No object of ggml's has its slots past so many words.
inline constexpr size_t kMostSlots = 64;

// How many operands of the whole graph a node is, or -1 if ggml does not say.
int UseCountOf(const Graph* graph, const Tensor* node);
// 0 if it has none.
inline uint64_t UidOf(const Graph* graph) { return layouts.has_uid ? graph->uid : 0; }

struct FreeContext {
  void operator()(Context* context) const { ggml.free.pointer(context); }
};
using OwnContext = std::unique_ptr<Context, FreeContext>;
// Throws if there is no memory for it.
OwnContext NewContext(size_t bytes);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_LAYOUTS_H_
