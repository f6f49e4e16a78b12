// The cosines and sines of a RoPE, from ggml's own op: it rotates pairs of (1, 0). So every way
// that ggml has to scale positions is kept, and layers that have the same settings share the work.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_ANGLES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_ANGLES_H_

#include <vector>

#include "runtime/hosts/llama/abi.h"

namespace fusenorm::llama {

// How many of a head's values the op rotates, or 0 if Angles cannot stand for it.
int RotatedBy(const Tensor* rope);

class Angles {
 public:
  explicit Angles(const Tensor* rope);
  Angles(const Angles&) = delete;
  Angles& operator=(const Angles&) = delete;

  bool AreThoseOf(const Tensor* rope) const;

  // For ggml to run, after which data() has for each token its cosines and then its sines.
  Tensor* node() { return &node_; }
  const float* data() const { return angles_.data(); }

 private:
  const Tensor* first_;
  std::vector<float> ones_then_zeros_;
  std::vector<float> angles_;
  Tensor source_{};
  Tensor node_{};
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_ANGLES_H_
