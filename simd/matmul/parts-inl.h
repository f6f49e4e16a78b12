// The members of one target's MatmulKernels, which have a source each.

#ifndef FUSENORM_SIMD_MATMUL_PARTS_INL_H_
#define FUSENORM_SIMD_MATMUL_PARTS_INL_H_

#include "simd/dispatch/per_target.h"
#include "simd/matmul/matmul.h"

FUSENORM_BEGIN_TARGET

const ProductKernel& FloatKernel(fusenorm_type type);

size_t FirstUnfit(const void* values, fusenorm_type from, size_t count, fusenorm_type to);
void PackPart(const PackedMatrix& matrix, const MatrixPart& part);
void UnpackRow(const PackedMatrix& matrix, size_t row, Range inputs, fusenorm_type type,
               void* values);
void ConvertRow(const void* x, fusenorm_type from, size_t count, fusenorm_type to, void* y);

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_MATMUL_PARTS_INL_H_
