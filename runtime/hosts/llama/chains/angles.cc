#include "runtime/hosts/llama/chains/angles.h"

#include <algorithm>
#include <numeric>

#include "runtime/hosts/llama/kinds.h"

namespace fusenorm::llama {

int RotatedBy(const Tensor* rope) {
  const int dims = Setting<int32_t>(rope, 1);
  // A multimodal one gives each of four positions a section of the pairs.
  const int32_t* sections = rope->op_params + 11;
  const int sectioned = std::accumulate(sections, sections + kRopeSections, 0);
  switch (Setting<int32_t>(rope, 2)) {
    case kNormalRope:
    case kNeoxRope:
      return dims;
    case kMropeRope:
    case kImropeRope:
      return IsProven(Kind::kMultimodalRope) && sectioned <= dims ? dims : 0;
    case kVisionRope:
      return IsProven(Kind::kMultimodalRope) ? 2 * dims : 0;
    default:
      return 0;
  }
}

Angles::Angles(const Tensor* rope) : first_(rope) {
  const int64_t rotated = RotatedBy(rope), tokens = rope->ne[2];
  ones_then_zeros_.resize(rotated);
  std::fill_n(ones_then_zeros_.begin(), rotated / 2, 1.0f);
  angles_.resize(rotated * tokens);

  const size_t row_bytes = rotated * sizeof(float);
  node_.type = ggml.f32;
  std::ranges::copy(std::initializer_list<int64_t>{rotated, 1, tokens, 1}, node_.ne);
  std::ranges::copy(
      std::initializer_list<size_t>{sizeof(float), row_bytes, row_bytes, row_bytes * tokens},
      node_.nb);
  source_ = node_;
  source_.nb[2] = 0;  // One row serves every token.
  source_.data = ones_then_zeros_.data();

  node_.data = angles_.data();
  node_.op = rope->op;
  node_.flags = rope->flags & kComputeFlag;
  source_.op = rope->src[1]->op;  // That of a leaf.
  std::ranges::copy(rope->op_params, node_.op_params);
  if (Setting<int32_t>(rope, 2) == kNormalRope) node_.op_params[2] = kNeoxRope;
  std::ranges::copy(rope->src, node_.src);
  node_.src[0] = &source_;
}

bool Angles::AreThoseOf(const Tensor* rope) const {
  return rope->src[1] == first_->src[1] && rope->src[2] == first_->src[2] &&
         std::ranges::equal(rope->op_params, first_->op_params);
}

}  // namespace fusenorm::llama
