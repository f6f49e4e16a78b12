// The buffer type that owns a model's quantized matrices. Each is loaded as it is stored, and
// packed where it lies when a graph first shows that only our steps read it.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHTS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHTS_H_

#include <ggml-backend.h>

#include <mutex>
#include <vector>

#include "fusenorm/product.h"

namespace fusenorm::llama {

ggml_backend_buffer_type_t WeightsBufferType(ggml_backend_dev_t device);

// By its type and shape alone.
bool IsPackable(const ggml_tensor* tensor);

// Several contexts may share a model. Hold this for all that follows.
std::unique_lock<std::mutex> LockWeights();

struct Weights {
  enum Layout { kUndecided, kPlain, kPacked };  // It leaves the first once, and then stays.

  // Packs or unpacks share `index` of `count` of the rows where they lie.
  void Rearrange(Layout to, size_t index = 0, size_t count = 1) const;
  // Of packed weights, for an op of ggml's. Made when it is first asked for.
  std::byte* PlainCopy();

  fusenorm_matrix matrix;
  Layout layout = kUndecided;
  std::vector<std::byte> plain_copy;
};

// The tensor beneath a view, or else itself.
inline const ggml_tensor* Whole(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

// Null unless the tensor is packable, is no view, and lies in one of our buffers.
Weights* WeightsOf(const ggml_tensor* tensor);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHTS_H_
