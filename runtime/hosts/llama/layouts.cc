#include "runtime/hosts/llama/layouts.h"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

namespace fusenorm::llama {
namespace {

thread_local size_t called_slot;

template <size_t kSlot>
void* Spy() {
  called_slot = kSlot;
  return nullptr;
}

// ggml's public call goes through one of the object's slots. In this object each says which it is.
template <class Object, class Signature, class Call>
bool FindSlot(Slot<Object, Signature>& slot, const Call& call) {
  auto spies = []<size_t... kSlots>(std::index_sequence<kSlots...>) {
    return std::array{&Spy<kSlots>...};
  }
  (std::make_index_sequence<kMostSlots>());
  called_slot = kMostSlots;
  call(reinterpret_cast<Object*>(spies.data()));
  return (slot.index = called_slot) != kMostSlots;
}

bool TensorsAreOurs(Context* context, Tensor* x) {
  Tensor *view = ggml.view_4d(context, x, 1, 2, 3, 4, 8, 24, 120, 4),
         *scaled = ggml.scale(context, x, 2.5f), *sum = ggml.add(context, scaled, x);
  ggml.set_input(x);
  ggml.set_output(sum);
  return x->type == ggml.f32 && x->buffer == nullptr &&
         std::ranges::equal(x->ne, std::array{2, 3, 5, 7}) &&
         std::ranges::equal(x->nb, std::array{4u, 8u, 24u, 120u}) && x->data == ggml.get_data(x) &&
         x->name == ggml.get_name(x) && x->extra == nullptr && x->flags == kInputFlag &&
         sum->flags == kOutputFlag && view->view_src == x && view->view_offs == 4 &&
         sum->src[0] == scaled && sum->src[1] == x && Setting<float>(scaled, 0) == 2.5f &&
         sum->op == Op::kAdd && x->op == Op::kNone;
}

// A graph's arrays follow its struct, so the place of the first gives the struct's size.
void ReadGraphs(Context* context, Tensor* x, Layouts& found) {
  Tensor *once = ggml.scale(context, x, 1.0f), *twice = ggml.scale(context, once, 1.0f),
         *last = ggml.add(context, twice, twice);
  Graph* graph = ggml.new_graph_custom(context, 8, false);
  ggml.build_forward_expand(graph, last);
  found.has_compute_flag = (last->flags & kComputeFlag) != 0;
  const auto offset_of = [graph](const void* part) {
    return reinterpret_cast<uintptr_t>(part) - reinterpret_cast<uintptr_t>(graph);
  };
  const size_t bytes = offset_of(ggml.graph_nodes(graph)),
               all = ggml.graph_overhead_custom(8, false);
  if (bytes < offsetof(Graph, uid) || graph->nodes != ggml.graph_nodes(graph)) return;
  const auto& set = graph->visited_hash_set;
  found.has_use_counts = offset_of(graph->use_counts) < all && offset_of(set.used) < all &&
                         offset_of(set.keys) < all && set.size > 8 && set.size < 64;
  found.has_use_counts =
      UseCountOf(graph, once) == 1 && UseCountOf(graph, twice) == 2 && UseCountOf(graph, last) == 0;
  found.has_uid =
      found.has_use_counts && bytes == sizeof(Graph) && ggml.graph_next_uid.pointer != nullptr;
}

}  // namespace

std::string Layouts::Find() {
  if (const size_t bytes = ggml.tensor_overhead() - kObjectBytes; bytes != sizeof(Tensor)) {
    return "this ggml's tensors have " + std::to_string(bytes) +
           " bytes, and those that it knows " + std::to_string(sizeof(Tensor));
  }
  const OwnContext context = NewContext(1 << 16);
  Tensor* x = ggml.new_tensor_4d(context.get(), ggml.f32, 2, 3, 5, 7);
  if (!TensorsAreOurs(context.get(), x))
    return "this ggml's tensors have other fields than those that it knows";
  ReadGraphs(context.get(), x, *this);
  Graph* empty = ggml.new_graph_custom(context.get(), 1, false);
  const bool all =
      FindSlot(name, ggml.backend_reg_name) && FindSlot(device_count, ggml.backend_reg_dev_count) &&
      FindSlot(proc_address,
               [](Registration* spies) { ggml.backend_reg_get_proc_address(spies, ""); }) &&
      FindSlot(init_backend, [](Device* spies) { ggml.backend_dev_init(spies, nullptr); }) &&
      FindSlot(supports_op, [x](Device* spies) { ggml.backend_dev_supports_op(spies, x); }) &&
      FindSlot(free, ggml.backend_free) && FindSlot(compute, [empty](Backend* spies) {
        ggml.backend_graph_compute_async(spies, empty);
      });
  return all ? "" : "this ggml calls its backends in a way that it does not know";
}

int UseCountOf(const Graph* graph, const Tensor* node) {
  if (!layouts.has_use_counts || graph->use_counts == nullptr) return -1;
  const auto& set = graph->visited_hash_set;
  for (size_t probe = 0; probe < set.size; ++probe) {
    const size_t slot = ((reinterpret_cast<uintptr_t>(node) >> 4) + probe) % set.size;
    if ((set.used[slot / 32] >> slot % 32 & 1) == 0) break;
    if (set.keys[slot] == node) return graph->use_counts[slot];
  }
  return -1;
}

OwnContext NewContext(size_t bytes) {
  OwnContext context(ggml.init(InitParams{bytes, nullptr, /*no_alloc=*/false}));
  if (context == nullptr) throw std::bad_alloc();
  return context;
}

}  // namespace fusenorm::llama
