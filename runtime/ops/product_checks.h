// Checks a product's arguments, and resolves their defaults.

#ifndef FUSENORM_RUNTIME_OPS_PRODUCT_CHECKS_H_
#define FUSENORM_RUNTIME_OPS_PRODUCT_CHECKS_H_

#include <optional>

#include "fusenorm/product.h"
#include "runtime/ops/experts.h"
#include "simd/product/product.h"

namespace fusenorm {

struct CheckedCall {
  simd::ProductCall call;  // With routing, its matrices and biases are the first expert's.
  std::optional<Routing> routing;
};

// As far as the choice of its kernel and its workspace.
simd::ProductCall Outline(const fusenorm_product_args& args);
// Throws Failure if an argument is wrong.
CheckedCall Resolve(const fusenorm_product_args& args, size_t threads);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_PRODUCT_CHECKS_H_
