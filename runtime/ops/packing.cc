#include "runtime/ops/packing.h"

#include <cmath>

#include "runtime/parallel/shard.h"
#include "simd/base/elements.h"

namespace fusenorm {
namespace {

// Checks rows of plain weights against their matrix, and sets their stride.
template <class Weights>
void CheckRows(const simd::Matrix& matrix, Range rows, Weights& weights, Operands& operands) {
  if (rows.begin > rows.end || rows.end > matrix.outputs) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "first_row is %zu and rows is %zu: they must lie within matrix.outputs, %zu", rows.begin,
         rows.size(), matrix.outputs);
  }
  if (rows.size() == 0) return;
  RequireData("weights", weights.data);
  if (!IsFloat(weights.type) && weights.type != matrix.type) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "weights.type is %d: it must be a float type or the matrix's, %s", weights.type,
         InfoOf(matrix.type).name);
  }
  operands.AddOutput("weights", weights.data, InfoOf(weights.type), rows.size(), matrix.inputs,
                     weights.stride, 0);
}

// From the first row's start to the last one's end.
size_t SpanOf(const simd::Matrix& matrix) {
  return (matrix.outputs - 1) * matrix.stride + matrix.row_bytes();
}

void CheckBytes(const char* name, const fusenorm_matrix& given, const simd::Matrix& matrix) {
  if (given.bytes >= SpanOf(matrix)) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "%s.bytes is %zu: [%zu, %zu] of %s needs %zu", name, given.bytes,
       matrix.outputs, matrix.inputs, InfoOf(matrix.type).name, SpanOf(matrix));
}

}  // namespace

void CheckWeightType(const char* name, fusenorm_type type) {
  if (IsWeightType(type)) return;
  Fail(FUSENORM_INVALID_ARGUMENT,
       "%s%stype is %d: it must be a float type, or a format of weights such as FUSENORM_Q4_K",
       name == nullptr ? "" : name, name == nullptr ? "" : ".", type);
}

simd::Matrix ResolveShape(const char* name, const fusenorm_matrix& matrix) {
  CheckWeightType(name, matrix.type);
  const TypeInfo& info = InfoOf(matrix.type);
  constexpr size_t kMost = size_t{1} << 30;
  const auto check = [&](const char* field, size_t value) {
    if (value >= 1 && value <= kMost) return;
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.%s is %zu: it must be from 1 to %zu", name, field, value,
         kMost);
  };
  check("outputs", matrix.outputs);
  check("inputs", matrix.inputs);
  if (matrix.inputs % info.values != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s.inputs is %zu: type %s needs a multiple of its block of %zu", name, matrix.inputs,
         info.name, info.values);
  }
  return {matrix.type, matrix.outputs, matrix.inputs, static_cast<std::byte*>(matrix.data),
          matrix.stride};
}

simd::Matrix ResolveMatrix(const char* name, const fusenorm_matrix& given, Operands& operands,
                           bool floats_as_bytes) {
  simd::Matrix matrix = ResolveShape(name, given);
  RequireData(name, matrix.data);
  TypeInfo info = InfoOf(matrix.type);
  if (floats_as_bytes && IsFloat(matrix.type)) info.alignment = 1;
  operands.AddInput(name, matrix.data, info, matrix.outputs, matrix.inputs, matrix.stride);
  if (given.bytes != 0) CheckBytes(name, given, matrix);
  return matrix;
}

size_t BytesToPack(const fusenorm_matrix& given) {
  simd::Matrix matrix = ResolveShape("matrix", given);
  Operands().AddInput("matrix", nullptr, InfoOf(matrix.type), matrix.outputs, matrix.inputs,
                      matrix.stride);
  return RoundUp(SpanOf(matrix), FUSENORM_MATRIX_ALIGNMENT);
}

void CheckWeights(const char* name, size_t first_stored_row, const simd::MatrixPart& part,
                  fusenorm_type type) {
  const fusenorm_input& values = part.values;
  if (values.type == type || type == FUSENORM_F32) return;
  const size_t rows = (part.transposed ? part.inputs : part.rows).size();
  const size_t cols = (part.transposed ? part.rows : part.inputs).size();
  for (size_t r = 0; r < rows; ++r) {
    const void* row = static_cast<const std::byte*>(values.data) + r * values.stride;
    const size_t col = simd::ActiveProductKernels().first_unfit(row, values.type, cols, type);
    if (col == cols) continue;
    const float value = ValueAt(row, values.type, col);
    Fail(FUSENORM_INVALID_ARGUMENT, "%s[%zu, %zu] is %g, which %s cannot hold", name,
         first_stored_row + r, col, std::isnan(value) ? NAN : value, InfoOf(type).name);
  }
}

void RunPack(const fusenorm_matrix& matrix, Range rows, fusenorm_input weights, Pool* pool) {
  Operands operands;
  const simd::Matrix packed = ResolveMatrix("matrix", matrix, operands);
  CheckBytes("matrix", matrix, packed);
  CheckRows(packed, rows, weights, operands);
  if (rows.size() == 0) return;
  if (!IsRowType(packed.type) && weights.type != packed.type) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "weights.type is %s: a matrix of %s takes only its own quant blocks",
         InfoOf(weights.type).name, InfoOf(packed.type).name);
  }
  const Range inputs{0, packed.inputs};
  {
    const DefaultFloatMode mode;
    CheckWeights("weights", 0, {weights, /*transposed=*/false, rows, inputs}, packed.type);
  }
  const auto pack = simd::ActiveProductKernels().pack;
  ForEachRange(pool, rows.size(), /*nanos=*/rows.size() * packed.inputs / 4, [&](Range share) {
    const Range part{rows.begin + share.begin, rows.begin + share.end};
    fusenorm_input values = weights;
    values.data =
        static_cast<const std::byte*>(weights.data) + (part.begin - rows.begin) * weights.stride;
    pack(packed, {values, /*transposed=*/false, part, inputs});
  });
}

void RunUnpack(const fusenorm_matrix& matrix, Range rows, fusenorm_output weights, Pool* pool) {
  Operands operands;
  const simd::Matrix packed = ResolveMatrix("matrix", matrix, operands);
  CheckRows(packed, rows, weights, operands);
  const auto convert = simd::ActiveProductKernels().convert;
  ForEachRange(pool, rows.size(), /*nanos=*/rows.size() * packed.inputs / 2, [&](Range share) {
    for (size_t r = share.begin; r < share.end; ++r) {
      convert(packed.At(rows.begin + r), packed.type, packed.inputs, weights.type,
              static_cast<std::byte*>(weights.data) + r * weights.stride);
    }
  });
}

void RunConvert(size_t rows, size_t cols, fusenorm_input x, fusenorm_output y, Pool* pool) {
  if (rows == 0 || cols == 0) return;
  RequireData("x", x.data);
  RequireData("y", y.data);
  const TypeInfo& from = RowInfo("x", x.type, "cols", cols);
  const TypeInfo& to = RowInfo("y", y.type, "cols", cols);
  Operands operands;
  operands.AddInput("x", x.data, from, rows, cols, x.stride);
  operands.AddOutput("y", y.data, to, rows, cols, y.stride, 0);
  const auto convert = simd::ActiveProductKernels().convert;
  const size_t unit = std::max({simd::kChunk, from.values, to.values});
  ForEachRowPart(
      pool, rows, DivCeil(cols, unit), /*nanos=*/rows * cols / 6, [&](size_t row, Range units) {
        const size_t first = units.begin * unit;
        convert(static_cast<const std::byte*>(x.data) + row * x.stride + from.BytesOf(first),
                x.type, std::min(units.end * unit, cols) - first, y.type,
                static_cast<std::byte*>(y.data) + row * y.stride + to.BytesOf(first));
      });
}

}  // namespace fusenorm
