// Packs and unpacks any matrix: converts a run of a row, and has the kernel lay it out.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "simd/matmul/parts-inl.h"
#include "simd/quant/row-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

constexpr size_t kRun = kQuantizedAtOnce;

// The least magnitude that becomes Inf, or makes a quant block's scale Inf.
float LimitOf(fusenorm_type type) {
  constexpr float kF16Limit = 65520;
  switch (type) {
    case FUSENORM_F32:
      return INFINITY;
    case FUSENORM_BF16:
      return 0x1.FFp127f;
    case FUSENORM_F16:
      return kF16Limit;
    FUSENORM_QUANTIZED_CASES:
      break;
  }
  return 127 * kF16Limit;
}

std::byte* InTable(const PackedMatrix& table, size_t row, size_t input) {
  return table.data + row * table.row_bytes() + InfoOf(table.type).BytesOf(input);
}

void Put(const PackedMatrix& matrix, size_t row, Range inputs, const void* values) {
  if (matrix.kernel != nullptr) return matrix.kernel->pack(matrix, row, inputs, values);
  std::memcpy(InTable(matrix, row, inputs.begin), values,
              InfoOf(matrix.type).BytesOf(inputs.size()));
}

void Get(const PackedMatrix& matrix, size_t row, Range inputs, void* values) {
  if (matrix.kernel != nullptr) return matrix.kernel->unpack(matrix, row, inputs, values);
  std::memcpy(values, InTable(matrix, row, inputs.begin),
              InfoOf(matrix.type).BytesOf(inputs.size()));
}

// Some values of one row of the part, counted from its corner. They are in `buffer` if need be.
const void* RunOf(const MatrixPart& part, size_t row, Range inputs, void* buffer) {
  const auto [data, type, stride] = part.values;
  const auto* bytes = static_cast<const std::byte*>(data);
  if (!part.transposed) return bytes + row * stride + InfoOf(type).BytesOf(inputs.begin);
  VisitFloat(type, [&, step = stride]<class T>(T) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      static_cast<T*>(buffer)[i] =
          reinterpret_cast<const T*>(bytes + (inputs.begin + i) * step)[row];
    }
  });
  return buffer;
}

}  // namespace

size_t FirstUnfit(const void* values, fusenorm_type from, size_t count, fusenorm_type to) {
  const InputElements elements(values, from);
  Magnitudes largest = hn::Zero(di);
  ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
    largest = hn::Max(largest, MagnitudesOf(elements.Load(i, n)));
  });
  const float limit = LimitOf(to);
  if (Largest(largest) < limit) return count;
  for (size_t i = 0; i < count; ++i) {
    const float value = elements.Value(i);
    if (std::isfinite(value) ? std::abs(value) >= limit : !IsFloat(to)) return i;
  }
  return count;
}

void PackPart(const PackedMatrix& matrix, const MatrixPart& part) {
  float gathered[kRun];  // Each of any type.
  float converted[kRun];
  for (size_t first = 0; first < part.inputs.size(); first += kRun) {
    const size_t count = std::min(kRun, part.inputs.size() - first);
    const Range inputs{part.inputs.begin + first, part.inputs.begin + first + count};
    for (size_t r = 0; r < part.rows.size(); ++r) {
      const void* values = RunOf(part, r, {first, first + count}, gathered);
      if (part.values.type != matrix.type) {
        ConvertRow(values, part.values.type, count, matrix.type, converted);
        values = converted;
      }
      Put(matrix, part.rows.begin + r, inputs, values);
    }
    if (part.rows.end != matrix.outputs) continue;
    std::fill_n(converted, count, 0.0f);
    for (size_t row = matrix.outputs; row < matrix.stored_rows(); ++row) {
      Put(matrix, row, inputs, converted);
    }
  }
}

void UnpackRow(const PackedMatrix& matrix, size_t row, Range inputs, fusenorm_type type,
               void* values) {
  if (type == matrix.type) return Get(matrix, row, inputs, values);
  float stored[kRun];
  float floats[kRun];
  for (size_t first = 0; first < inputs.size(); first += kRun) {
    const size_t count = std::min(kRun, inputs.size() - first);
    Get(matrix, row, {inputs.begin + first, inputs.begin + first + count}, stored);
    void* to = OutputElements(values, type).At(first);
    if (IsLowBit(matrix.type)) {
      matrix.kernel->widen(stored, count, floats);
      NarrowRow(floats, count, type, to);
    } else {
      ConvertRow(stored, matrix.type, count, type, to);
    }
  }
}

void ConvertRow(const void* x, fusenorm_type from, size_t count, fusenorm_type to, void* y) {
  if (from == to) return static_cast<void>(std::memcpy(y, x, InfoOf(to).BytesOf(count)));
  if (from == FUSENORM_F32) return NarrowRow(static_cast<const float*>(x), count, to, y);
  if (to == FUSENORM_F32) return WidenRow(x, from, count, static_cast<float*>(y));
  float floats[kRun];
  for (size_t i = 0; i < count; i += kRun) {
    const size_t n = std::min(kRun, count - i);
    WidenRow(static_cast<const std::byte*>(x) + InfoOf(from).BytesOf(i), from, n, floats);
    NarrowRow(floats, n, to, static_cast<std::byte*>(y) + InfoOf(to).BytesOf(i));
  }
}

FUSENORM_END_TARGET
