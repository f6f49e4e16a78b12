// Header-only C++20 over product.h: a matrix that owns its memory, and exceptions for statuses.

#ifndef FUSENORM_PRODUCT_HPP_
#define FUSENORM_PRODUCT_HPP_

#include <cstddef>
#include <memory>
#include <new>

#include "fusenorm/fusenorm.hpp"
#include "fusenorm/product.h"

namespace fusenorm {

// Immutable. Copies share the memory, and it converts to what fusenorm_product_args points to.
class PackedMatrix {
 public:
  // Packs `weights` of [outputs, inputs] as `type`.
  PackedMatrix(fusenorm_type type, size_t outputs, size_t inputs, fusenorm_input weights,
               fusenorm_pool* pool = nullptr)
      : matrix_(fusenorm_matrix_init(type, outputs, inputs)) {
    static constexpr std::align_val_t kAlignment{FUSENORM_MATRIX_ALIGNMENT};
    Check(fusenorm_matrix_bytes(&matrix_, &matrix_.bytes));
    matrix_.data = ::operator new(matrix_.bytes, kAlignment);
    memory_.reset(matrix_.data, [](void* data) { ::operator delete(data, kAlignment); });
    Check(fusenorm_pack(&matrix_, 0, outputs, weights, pool));
  }

  const fusenorm_matrix* get() const { return &matrix_; }
  operator const fusenorm_matrix*() const { return get(); }  // NOLINT(google-explicit-constructor)

 private:
  fusenorm_matrix matrix_;
  std::shared_ptr<void> memory_;
};

inline size_t WorkspaceBytes(const fusenorm_product_args& args, size_t threads) {
  size_t bytes = 0;
  Check(fusenorm_product_workspace_bytes(&args, threads, &bytes));
  return bytes;
}
inline void Run(const fusenorm_product_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_product(&args, pool));
}
inline void RunShard(const fusenorm_product_args& args, size_t index, size_t count) {
  Check(fusenorm_run_product_shard(&args, index, count));
}

}  // namespace fusenorm

#endif  // FUSENORM_PRODUCT_HPP_
