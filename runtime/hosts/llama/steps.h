// What the plug-in runs in place of ggml's nodes: public calls, in shards.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_STEPS_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_STEPS_H_

#include <ggml.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "fusenorm/attention.h"
#include "fusenorm/product.h"
#include "fusenorm/rope.h"

namespace fusenorm::llama {

// Memory of the plug-in's own. It may grow, and move, until the plan is whole.
class Scratch {
 public:
  void Reserve(size_t bytes) {
    if (bytes <= bytes_) return;
    data_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    bytes_ = bytes;
  }
  std::byte* data() const { return data_.get(); }

 private:
  std::unique_ptr<std::byte[]> data_;
  size_t bytes_ = 0;
};

class Step {
 public:
  // Whether its result can go to Q8_0, instead of its tensor or as well.
  enum Quantizing { kNever, kInstead, kInsteadOrAsWell };

  explicit Step(const ggml_tensor* result) : result(result) {}
  virtual ~Step() = default;

  virtual Quantizing quantizing() const { return kNever; }
  virtual size_t ScratchBytes() const { return 0; }
  // All threads finish one stage before any starts the next.
  virtual size_t Stages() const { return 1; }
  virtual size_t Shards(size_t threads) const = 0;
  // Throws Error if a call fails.
  virtual void Run(size_t stage, size_t shard, size_t shards) const = 0;

  const ggml_tensor* const result;
  const ggml_tensor* x = nullptr;  // Of a product, which reads it as Q8_0.

  // The plan sets these.
  const Scratch* quantized_x = nullptr;
  const Scratch* quantized_result = nullptr;  // Dense. Null if no product reads it from here.
  bool writes_floats = true;
  const Scratch* scratch = nullptr;
  const float* angles = nullptr;  // Of a RoPE: for each token, its cosines and then its sines.

 protected:
  // Where the result goes, as dense rows of `cols`, from row `first` on. Q8_0 if it is not floats.
  fusenorm_output Target(size_t cols, size_t first = 0) const;
};

// `args` lacks y. It may have x and a residual to add.
std::unique_ptr<Step> MakeNorm(const fusenorm_args& args, const ggml_tensor* result);

// `args` lacks cos, sin and y.
std::unique_ptr<Step> MakeRope(const fusenorm_rope_args& args, const ggml_tensor* rope);

// Rows of float32 to the quantized result.
std::unique_ptr<Step> MakeQuantize(const ggml_tensor* rows);

// `args` lacks x and y. Its matrices must outlive the step.
std::unique_ptr<Step> MakeProduct(const fusenorm_product_args& args, const ggml_tensor* x,
                                  const ggml_tensor* result);

std::unique_ptr<Step> MakeLookUp(const fusenorm_matrix* table, const ggml_tensor* get_rows);

// One call for each sequence, which lacks y and scratch. Their results lie end to end.
std::unique_ptr<Step> MakeAttention(std::vector<fusenorm_attention_args> calls,
                                    const ggml_tensor* result);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_STEPS_H_
