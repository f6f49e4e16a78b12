// The members of one target's ProductKernels, which have a source each.

#ifndef FUSENORM_SIMD_PRODUCT_PARTS_INL_H_
#define FUSENORM_SIMD_PRODUCT_PARTS_INL_H_

#include "simd/dispatch/per_target.h"
#include "simd/product/product.h"

FUSENORM_BEGIN_TARGET

const ProductKernel& FloatKernel(fusenorm_type type);

size_t FirstUnfit(const void* values, fusenorm_type from, size_t count, fusenorm_type to);
void PackPart(const Matrix& matrix, const MatrixPart& part);
void ConvertRow(const void* x, fusenorm_type from, size_t count, fusenorm_type to, void* y);

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_PRODUCT_PARTS_INL_H_
