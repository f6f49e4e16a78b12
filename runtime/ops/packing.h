// Matrices: checks a caller's description of one, packs and unpacks it, and converts rows for it.
// Each throws Failure, before it writes anything, if an argument is wrong. product.h has the
// contracts.

#ifndef FUSENORM_RUNTIME_OPS_PACKING_H_
#define FUSENORM_RUNTIME_OPS_PACKING_H_

#include <cstddef>

#include "fusenorm/product.h"
#include "runtime/ops/operands.h"
#include "runtime/parallel/pool.h"
#include "simd/product/product.h"

namespace fusenorm {

// `name` is that of the matrix, or null.
void CheckWeightType(const char* name, fusenorm_type type);

// Checks its type and shape alone.
simd::Matrix ResolveShape(const char* name, const fusenorm_matrix& matrix);
// Checks its memory too, which joins the operands, and sets its stride. Floats that are read as
// bytes need no alignment.
simd::Matrix ResolveMatrix(const char* name, const fusenorm_matrix& matrix, Operands& operands,
                           bool floats_as_bytes = false);

size_t BytesToPack(const fusenorm_matrix& matrix);

// Fails if the part holds a weight that `type` refuses, and names it as stored: `name`[row, col],
// where the part's values start at row `first_stored_row`.
void CheckWeights(const char* name, size_t first_stored_row, const simd::MatrixPart& part,
                  fusenorm_type type);

void RunPack(const fusenorm_matrix& matrix, Range rows, fusenorm_input weights, Pool* pool);
void RunUnpack(const fusenorm_matrix& matrix, Range rows, fusenorm_output weights, Pool* pool);
void RunConvert(size_t rows, size_t cols, fusenorm_input x, fusenorm_output y, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_PACKING_H_
