// Whether the plug-in is right, and faster, in the program that has loaded it.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_HOST_CHECKS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_HOST_CHECKS_H_

#include <ggml-backend.h>

#include <string>

namespace fusenorm::llama {

inline ggml_backend_dev_t CpuDevice() {
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

// Why it stays out altogether, or "".
std::string ReasonToStayOut();

// Whether ggml multiplies with matrix instructions that we have no kernel for.
bool GgmlHasMatrixInstructions();

// FUSENORM_LLAMA_VERBOSE.
bool Verbose();

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_HOST_CHECKS_H_
