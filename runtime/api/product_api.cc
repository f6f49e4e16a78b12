// C entry points for the matrix product, and the exported copies of its init functions.

#define FUSENORM_PRODUCT_INIT FUSENORM_API
#include "fusenorm/product.h"
#include "runtime/api/guard.h"
#include "runtime/ops/packing.h"
#include "runtime/ops/product.h"

namespace {

using fusenorm::Guard;
using fusenorm::ReadSized;
using fusenorm::RequireNonNull;

// The caller's arguments and matrices, as this library declares them.
class ProductArgs {
 public:
  explicit ProductArgs(const fusenorm_product_args* from)
      : args_(ReadSized(from, "args")), weights_(ReadSized(args_.weights, "weights")) {
    args_.weights = &weights_;
    if (args_.gate == nullptr) return;
    gate_ = ReadSized(args_.gate, "gate");
    args_.gate = &gate_;
  }

  const fusenorm_product_args& get() const { return args_; }

 private:
  fusenorm_product_args args_;
  fusenorm_matrix weights_;
  fusenorm_matrix gate_{};
};

}  // namespace

fusenorm_status fusenorm_matrix_bytes(const fusenorm_matrix* matrix, size_t* bytes) {
  return Guard([&] {
    RequireNonNull(bytes, "bytes");
    *bytes = fusenorm::BytesToPack(ReadSized(matrix, "matrix"));
  });
}

fusenorm_status fusenorm_pack(const fusenorm_matrix* matrix, size_t first_row, size_t rows,
                              fusenorm_input weights, fusenorm_pool* pool) {
  return Guard([&] {
    fusenorm::RunPack(ReadSized(matrix, "matrix"), {first_row, first_row + rows}, weights, pool);
  });
}

fusenorm_status fusenorm_unpack(const fusenorm_matrix* matrix, size_t first_row, size_t rows,
                                fusenorm_output weights, fusenorm_pool* pool) {
  return Guard([&] {
    fusenorm::RunUnpack(ReadSized(matrix, "matrix"), {first_row, first_row + rows}, weights, pool);
  });
}

fusenorm_status fusenorm_product_workspace_bytes(const fusenorm_product_args* args, size_t threads,
                                                 size_t* bytes) {
  return Guard([&] {
    RequireNonNull(bytes, "bytes");
    *bytes = fusenorm::ProductWorkspaceBytes(ProductArgs(args).get(), threads);
  });
}

fusenorm_status fusenorm_run_product(const fusenorm_product_args* args, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunProduct(ProductArgs(args).get(), pool); });
}

fusenorm_status fusenorm_run_product_shard(const fusenorm_product_args* args, size_t index,
                                           size_t count) {
  return Guard([&] { fusenorm::RunProductShard(ProductArgs(args).get(), index, count); });
}

fusenorm_status fusenorm_convert(size_t rows, size_t cols, fusenorm_input x, fusenorm_output y,
                                 fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunConvert(rows, cols, x, y, pool); });
}

fusenorm_status fusenorm_product_kernel(fusenorm_type type, const char** name) {
  return Guard([&] {
    RequireNonNull(name, "name");
    fusenorm::CheckWeightType(nullptr, type);
    *name = fusenorm::simd::KernelFor(type).name;
  });
}
