// Rounds, quantizes and widens rows: those of x, and those of a matrix that is being packed.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "simd/product/parts-inl.h"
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

// Some values of one row of the part, counted from its corner. They are in `buffer` if need be.
const void* RunOf(const MatrixPart& part, size_t row, Range inputs, void* buffer) {
  const auto [data, type, stride] = part.values;
  const auto* bytes = static_cast<const std::byte*>(data);
  if (!part.transposed) return bytes + row * stride + InfoOf(type).BytesOf(inputs.begin);
  VisitFloat(type, [&, apart = stride]<class T>(T) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      static_cast<T*>(buffer)[i] =
          reinterpret_cast<const T*>(bytes + (inputs.begin + i) * apart)[row];
    }
  });
  return buffer;
}

void WidenAny(const void* from, fusenorm_type type, size_t count, float* to) {
  if (IsRowType(type)) return WidenRow(from, type, count, to);
  ActiveFormatKernels().kernel_of(type).widen(from, count, to);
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

void PackPart(const Matrix& matrix, const MatrixPart& part) {
  float gathered[kRun];  // Of any float type.
  for (size_t first = 0; first < part.inputs.size(); first += kRun) {
    const size_t count = std::min(kRun, part.inputs.size() - first);
    for (size_t r = 0; r < part.rows.size(); ++r) {
      ConvertRow(RunOf(part, r, {first, first + count}, gathered), part.values.type, count,
                 matrix.type, matrix.At(part.rows.begin + r, part.inputs.begin + first));
    }
  }
}

void ConvertRow(const void* x, fusenorm_type from, size_t count, fusenorm_type to, void* y) {
  if (from == to) return static_cast<void>(std::memcpy(y, x, InfoOf(to).BytesOf(count)));
  if (from == FUSENORM_F32) return NarrowRow(static_cast<const float*>(x), count, to, y);
  if (to == FUSENORM_F32) return WidenAny(x, from, count, static_cast<float*>(y));
  float floats[kRun];
  for (size_t i = 0; i < count; i += kRun) {
    const size_t n = std::min(kRun, count - i);
    WidenAny(static_cast<const std::byte*>(x) + InfoOf(from).BytesOf(i), from, n, floats);
    NarrowRow(floats, n, to, static_cast<std::byte*>(y) + InfoOf(to).BytesOf(i));
  }
}

FUSENORM_END_TARGET
