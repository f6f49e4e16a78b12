// Whether the plug-in is right, and faster, in the program that has loaded it.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_HOST_CHECKS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_HOST_CHECKS_H_

#include <string>
#include <string_view>

#include "fusenorm/fusenorm.h"
#include "runtime/hosts/llama/abi.h"

namespace fusenorm::llama {

// Null until ggml has loaded it.
inline Device* CpuDevice() { return ggml.backend_dev_by_type(kCpuDeviceType); }
// A function that the CPU backend offers by name, or null.
template <class Signature>
Signature* CpuFunction(const char* name) {
  return reinterpret_cast<Signature*>(
      ggml.backend_reg_get_proc_address(ggml.backend_dev_backend_reg(CpuDevice()), name));
}
// That of the CPU's backend.
int ApiVersion();

// Once ggml's functions are found: why the plug-in stays out altogether, or "".
std::string ReasonToStayOut();

// Such as "AVX2": whether ggml was built to use it.
bool GgmlHas(std::string_view feature);
// Whether our product of such weights is the faster, beside any matrix instructions that ggml uses.
bool IsAheadOfGgml(fusenorm_type weights);

// FUSENORM_LLAMA_VERBOSE.
bool Verbose();

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_HOST_CHECKS_H_
