// A CPU backend of ggml's, unwrapped and with one thread. Through it a round's first thread runs
// small ops.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_LONE_BACKEND_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_LONE_BACKEND_H_

#include <memory>
#include <stdexcept>

#include "runtime/hosts/llama/host_checks.h"
#include "runtime/hosts/llama/layouts.h"

namespace fusenorm::llama {

class LoneBackend {
 public:
  using Init = Backend*(Device*, const char*);

  explicit LoneBackend(Init* init)
      : backend_(init(CpuDevice(), nullptr), ggml.backend_free.pointer),
        context_(NewContext(ggml.graph_overhead_custom(kMostOps, false))),
        waiting_(ggml.new_graph_custom(context_.get(), kMostOps, false)) {
    const auto set_threads = CpuFunction<void(Backend*, int)>("ggml_backend_set_n_threads");
    if (backend_ == nullptr || set_threads == nullptr)
      throw std::runtime_error("ggml gave no backend of one thread");
    set_threads(backend_.get(), 1);
  }

  Backend* get() const { return backend_.get(); }

  // The op runs by the next Finish.
  void Add(Tensor* op) {
    ggml.graph_add_node(waiting_, op);
    if (ggml.graph_n_nodes(waiting_) == kMostOps) Finish();
  }
  void Finish() {
    if (ggml.graph_n_nodes(waiting_) == 0) return;
    const int status = ggml.backend_graph_compute_async(get(), waiting_);
    ggml.graph_clear(waiting_);
    if (status != kSuccess) throw std::runtime_error("ggml failed on a small op");
  }

 private:
  static constexpr int kMostOps = 32;

  std::unique_ptr<Backend, void (*)(Backend*)> backend_;
  OwnContext context_;
  Graph* waiting_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_LONE_BACKEND_H_
