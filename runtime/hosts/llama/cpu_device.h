// Wraps ggml's CPU device. The plug-in has no device or buffers of its own, so the scheduler, the
// thread pool and any other device see just what they would without it.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CPU_DEVICE_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CPU_DEVICE_H_

#include <ggml-backend.h>

namespace fusenorm::llama {

// The backends that it makes from then on run our chains, and it keeps the weights of our products
// out of ggml's repacked buffers. There is no way back. Returns false if it is wrapped already.
bool WrapCpuDevice(ggml_backend_dev_t cpu);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CPU_DEVICE_H_
