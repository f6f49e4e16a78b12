#include "runtime/hosts/llama/chains/angles.h"

#include <ggml-impl.h>

#include <algorithm>
#include <numeric>

namespace fusenorm::llama {

int RotatedBy(const ggml_tensor* rope) {
  const int dims = ggml_get_op_params_i32(rope, 1);
  // A multimodal one gives each of four positions a section of the pairs.
  const int32_t* sections = rope->op_params + 11;
  const int sectioned = std::accumulate(sections, sections + GGML_MROPE_SECTIONS, 0);
  switch (ggml_get_op_params_i32(rope, 2)) {
    case GGML_ROPE_TYPE_NORMAL:
    case GGML_ROPE_TYPE_NEOX:
      return dims;
    case GGML_ROPE_TYPE_MROPE:
    case GGML_ROPE_TYPE_IMROPE:
      return sectioned <= dims ? dims : 0;
    case GGML_ROPE_TYPE_VISION:
      return 2 * dims;
    default:
      return 0;
  }
}

Angles::Angles(const ggml_tensor* rope) : first_(rope) {
  const int64_t rotated = RotatedBy(rope), tokens = rope->ne[2];
  ones_then_zeros_.resize(rotated);
  std::fill_n(ones_then_zeros_.begin(), rotated / 2, 1.0f);
  angles_.resize(rotated * tokens);

  const size_t row_bytes = rotated * sizeof(float);
  node_.type = GGML_TYPE_F32;
  std::ranges::copy(std::initializer_list<int64_t>{rotated, 1, tokens, 1}, node_.ne);
  std::ranges::copy(
      std::initializer_list<size_t>{sizeof(float), row_bytes, row_bytes, row_bytes * tokens},
      node_.nb);
  source_ = node_;
  source_.nb[2] = 0;  // One row serves every token.
  source_.data = ones_then_zeros_.data();

  node_.data = angles_.data();
  node_.op = GGML_OP_ROPE;
  node_.flags = GGML_TENSOR_FLAG_COMPUTE;
  std::ranges::copy(rope->op_params, node_.op_params);
  if (ggml_get_op_params_i32(rope, 2) == GGML_ROPE_TYPE_NORMAL)
    ggml_set_op_params_i32(&node_, 2, GGML_ROPE_TYPE_NEOX);
  std::ranges::copy(rope->src, node_.src);
  node_.src[0] = &source_;
}

bool Angles::AreThoseOf(const ggml_tensor* rope) const {
  return rope->src[1] == first_->src[1] && rope->src[2] == first_->src[2] &&
         std::ranges::equal(rope->op_params, first_->op_params);
}

}  // namespace fusenorm::llama
