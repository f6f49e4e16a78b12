#include "runtime/ops/packing.h"

#include <cmath>

#include "runtime/parallel/shard.h"
#include "simd/base/elements.h"

namespace fusenorm {
namespace {

// Checks rows of plain weights against their matrix, and sets their stride.
template <class Weights>
void CheckRows(const simd::PackedMatrix& matrix, Range rows, Weights& weights) {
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
  Operands operands;
  operands.AddInputArray("matrix.data", matrix.data, matrix.bytes());
  operands.AddOutput("weights", weights.data, InfoOf(weights.type), rows.size(), matrix.inputs,
                     weights.stride, 0);
}

}  // namespace

const simd::ProductKernel& RequireKernel(const char* name, fusenorm_type type) {
  const simd::ProductKernel* kernel = IsKnown(type) ? simd::KernelFor(type) : nullptr;
  if (kernel != nullptr) return *kernel;
  Fail(FUSENORM_INVALID_ARGUMENT,
       "%s%stype is %d: it must be FUSENORM_F32, _F16, _BF16, _Q8_0, _Q4_0, _Q5_0, _Q4_K, _Q5_K or "
       "_Q6_K",
       name, *name == 0 ? "" : ".", type);
}

simd::PackedMatrix ResolveShape(const char* name, const fusenorm_matrix& matrix) {
  const simd::ProductKernel& kernel = RequireKernel(name, matrix.type);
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
  return {&kernel, matrix.type, matrix.outputs, matrix.inputs,
          static_cast<std::byte*>(matrix.data)};
}

simd::PackedMatrix ResolveMatrix(const char* name, const fusenorm_matrix& matrix) {
  const simd::PackedMatrix packed = ResolveShape(name, matrix);
  RequireData(name, matrix.data);
  if (reinterpret_cast<uintptr_t>(matrix.data) % FUSENORM_MATRIX_ALIGNMENT != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.data is misaligned: its address must be a multiple of %d",
         name, FUSENORM_MATRIX_ALIGNMENT);
  }
  if (matrix.bytes < packed.bytes()) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.bytes is %zu: [%zu, %zu] of %s needs %zu", name,
         matrix.bytes, matrix.outputs, matrix.inputs, InfoOf(matrix.type).name, packed.bytes());
  }
  return packed;
}

void CheckWeights(const char* name, size_t first_stored_row, const simd::MatrixPart& part,
                  fusenorm_type type) {
  const fusenorm_input& values = part.values;
  if (values.type == type || type == FUSENORM_F32) return;
  const size_t rows = (part.transposed ? part.inputs : part.rows).size();
  const size_t cols = (part.transposed ? part.rows : part.inputs).size();
  for (size_t r = 0; r < rows; ++r) {
    const void* row = static_cast<const std::byte*>(values.data) + r * values.stride;
    const size_t col = simd::ActiveMatmulKernels().first_unfit(row, values.type, cols, type);
    if (col == cols) continue;
    const float value = ValueAt(row, values.type, col);
    Fail(FUSENORM_INVALID_ARGUMENT, "%s[%zu, %zu] is %g, which %s cannot hold", name,
         first_stored_row + r, col, std::isnan(value) ? NAN : value, InfoOf(type).name);
  }
}

void RunPack(const fusenorm_matrix& matrix, Range rows, fusenorm_input weights, Pool* pool) {
  const simd::PackedMatrix packed = ResolveMatrix("matrix", matrix);
  CheckRows(packed, rows, weights);
  if (rows.size() == 0) return;
  if (IsLowBit(packed.type) && weights.type != packed.type) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "weights.type is %s: a matrix of %s takes only its own quant blocks",
         InfoOf(weights.type).name, InfoOf(packed.type).name);
  }
  const Range inputs{0, packed.inputs};
  {
    const DefaultFloatMode mode;
    CheckWeights("weights", 0, {weights, /*transposed=*/false, rows, inputs}, packed.type);
  }
  const auto pack = simd::ActiveMatmulKernels().pack;
  // By whole chunks of rows, which share cache lines.
  const size_t first_chunk = rows.begin / simd::kChunk;
  const size_t chunks = DivCeil(rows.end, simd::kChunk) - first_chunk;
  ForEachRange(pool, chunks, /*nanos=*/rows.size() * packed.inputs / 2, [&](Range share) {
    const Range part{std::max(rows.begin, (first_chunk + share.begin) * simd::kChunk),
                     std::min(rows.end, (first_chunk + share.end) * simd::kChunk)};
    fusenorm_input values = weights;
    values.data =
        static_cast<const std::byte*>(weights.data) + (part.begin - rows.begin) * weights.stride;
    pack(packed, {values, /*transposed=*/false, part, inputs});
  });
}

void RunUnpack(const fusenorm_matrix& matrix, Range rows, fusenorm_output weights, Pool* pool) {
  const simd::PackedMatrix packed = ResolveMatrix("matrix", matrix);
  CheckRows(packed, rows, weights);
  const auto unpack = simd::ActiveMatmulKernels().unpack;
  ForEachRange(pool, rows.size(), /*nanos=*/rows.size() * packed.inputs / 2, [&](Range share) {
    for (size_t r = share.begin; r < share.end; ++r) {
      unpack(packed, rows.begin + r, {0, packed.inputs}, weights.type,
             static_cast<std::byte*>(weights.data) + r * weights.stride);
    }
  });
}

void RunConvert(size_t rows, size_t cols, fusenorm_input x, fusenorm_output y, Pool* pool) {
  if (rows == 0 || cols == 0) return;
  RequireData("x", x.data);
  RequireData("y", y.data);
  const TypeInfo& from = FloatOrQ8Info("x", x.type, "cols", cols);
  const TypeInfo& to = FloatOrQ8Info("y", y.type, "cols", cols);
  Operands operands;
  operands.AddInput("x", x.data, from, rows, cols, x.stride);
  operands.AddOutput("y", y.data, to, rows, cols, y.stride, 0);
  const auto convert = simd::ActiveMatmulKernels().convert;
  ForEachRowPart(pool, rows, DivCeil(cols, simd::kChunk), /*nanos=*/rows * cols / 6,
                 [&](size_t row, Range chunks) {
                   const size_t first = chunks.begin * simd::kChunk;
                   convert(
                       static_cast<const std::byte*>(x.data) + row * x.stride + from.BytesOf(first),
                       x.type, std::min(chunks.end * simd::kChunk, cols) - first, y.type,
                       static_cast<std::byte*>(y.data) + row * y.stride + to.BytesOf(first));
                 });
}

}  // namespace fusenorm
