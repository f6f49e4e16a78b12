// The self-test's graphs.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_TRIALS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_TRIALS_H_

#include <random>
#include <span>
#include <vector>

#include "runtime/hosts/llama/graph_view.h"
#include "runtime/hosts/llama/layouts.h"

namespace fusenorm::llama {

// Makes the same leaves each time.
class Leaves {
 public:
  Context* context() const { return context_.get(); }

  // From -1 to 1, or of int32 from 0 to 2.
  Tensor* Of(TypeNumber type, int64_t ne0, int64_t ne1 = 1, int64_t ne2 = 1, int64_t ne3 = 1);
  Tensor* Floats(int64_t ne0, int64_t ne1 = 1, int64_t ne2 = 1, int64_t ne3 = 1) {
    return Of(ggml.f32, ne0, ne1, ne2, ne3);
  }

 private:
  OwnContext context_ = NewContext(2 << 20);
  std::minstd_rand random_;
};

struct Trial {
  Kind kind;
  const char* name;
  // Returns ops of dense float32, each of which a chain must take. It builds only on earlier kinds.
  Ops (*build)(Leaves& leaves, Context* c);
};

// A kind is proven if any of its trials passes, since ggml has changed some ops' operands.
std::span<const Trial> Trials();

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_TRIALS_H_
