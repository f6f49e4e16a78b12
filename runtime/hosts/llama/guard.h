// The edge towards ggml, which is C: an exception becomes a line in its log.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_GUARD_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_GUARD_H_

#include <exception>

#include "runtime/hosts/llama/abi.h"

namespace fusenorm::llama {

// Returns whether `body` ended well.
template <class Body>
bool Guard(const Body& body) noexcept {
  try {
    body();
    return true;
  } catch (const std::exception& error) {
    if (ggml.log_internal.pointer != nullptr)
      ggml.log_internal.pointer(kLogError, "fusenorm: %s\n", error.what());
    return false;
  }
}

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_GUARD_H_
