// What we keep for one of ggml's CPU backends: the plan of its latest graph, as nodes that it runs.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_BACKEND_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_BACKEND_H_

#include <ggml-backend.h>

#include <memory>

namespace fusenorm::llama {

class Backend {
 public:
  using ComputeFunction = ggml_status (*)(ggml_backend_t, ggml_cgraph*);
  using InitFunction = ggml_backend_t (*)(ggml_backend_dev_t, const char*);

  virtual ~Backend() = default;

  // `theirs` is what computes a graph on `cpu` without us, and `init` makes another such backend.
  static std::unique_ptr<Backend> For(ggml_backend_t cpu, ComputeFunction theirs,
                                      InitFunction init);

  virtual ggml_status Compute(ggml_cgraph* graph) = 0;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_BACKEND_H_
