// Wraps ggml's CPU device. The plug-in has no device or buffers of its own, so the scheduler, the
// thread pool and a GPU see just what they would without it.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_DEVICES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_DEVICES_H_

namespace fusenorm::llama {

// The backends that the CPU device makes from then on run our chains. The weights of our products
// stay out of ggml's repacked buffers, and BLAS leaves those products to the CPU. There is no way
// back.
void WrapDevices();

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_DEVICES_H_
