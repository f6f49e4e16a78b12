// Rows in memory, one a token, as the executor passes them to an op.

#ifndef FUSENORM_RUNTIME_OPS_TENSOR_H_
#define FUSENORM_RUNTIME_OPS_TENSOR_H_

#include <cstddef>
#include <cstdint>

#include "fusenorm/fusenorm.h"

namespace fusenorm {

// The type of a token's id or position: int32. No public call takes it.
inline constexpr auto kIndexType = static_cast<fusenorm_type>(-1);

struct Tensor {
  void* data;
  fusenorm_type type;
  size_t cols;
  size_t stride;  // Bytes.

  void* At(size_t token) const { return static_cast<std::byte*>(data) + token * stride; }
  Tensor From(size_t token) const { return {At(token), type, cols, stride}; }
  float* Row(size_t token) const { return static_cast<float*>(At(token)); }
  int32_t& Index(size_t token) const { return *static_cast<int32_t*>(At(token)); }

  fusenorm_input input() const { return {data, type, stride}; }
  fusenorm_output output() const { return {data, type, stride}; }
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_TENSOR_H_
