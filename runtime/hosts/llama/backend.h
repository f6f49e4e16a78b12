// The backend: one of ggml's own CPU backends, which runs each graph as we have planned it.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_BACKEND_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_BACKEND_H_

#include <ggml-backend.h>

namespace fusenorm::llama {

// Its device is the CPU's, so that llama.cpp gives it the whole graph, keeps flash attention on,
// and sets its threads and its abort callback. Null on failure.
ggml_backend_t CreateBackend();

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_BACKEND_H_
