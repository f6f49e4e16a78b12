// Checks operands at the front door: types, alignment, strides, sizes and overlap.

#ifndef FUSENORM_RUNTIME_OPS_OPERANDS_H_
#define FUSENORM_RUNTIME_OPS_OPERANDS_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "simd/base/failure.h"
#include "simd/base/types.h"

namespace fusenorm {

// The bytes that an operand covers: `rows` runs of `row_bytes`, `stride` apart, within [begin,
// end).
struct Extent {
  const char* name;
  uintptr_t begin;
  uintptr_t end;
  size_t rows;
  size_t row_bytes;
  size_t stride;
};

[[noreturn]] void FailOnType(const char* name, fusenorm_type type);

inline const TypeInfo& FloatInfo(const char* name, fusenorm_type type) {
  if (!IsFloat(type)) FailOnType(name, type);
  return InfoOf(type);
}

// For rows of `cols` that may also be Q8_0.
const TypeInfo& FloatOrQ8Info(const char* name, fusenorm_type type, const char* cols_name,
                              size_t cols);

// The same, for rows that may be Q8_K too.
const TypeInfo& RowInfo(const char* name, fusenorm_type type, const char* cols_name, size_t cols);

inline void RequireData(const char* name, const void* data) {
  if (data == nullptr) Fail(FUSENORM_INVALID_ARGUMENT, "%s.data is null", name);
}

inline void CheckShard(size_t index, size_t count) {
  if (index < count) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "the shard's index is %zu: it must be below count, %zu", index,
       count);
}

[[noreturn]] void FailOnEps(float eps);

inline void CheckEps(float eps) {
  if (!(eps >= 0 && eps <= __FLT_MAX__)) FailOnEps(eps);
}

inline void RequireFinite(const char* name, float value) {
  if (!std::isfinite(value))
    Fail(FUSENORM_INVALID_ARGUMENT, "%s is %g: it must be finite", name, value);
}

// a * b, or a Failure that says `what` overflows.
size_t CheckedProduct(size_t a, size_t b, const char* what);

// The operands of one call, none of them empty. Inputs are added first, and each output is checked
// against everything before it.
class Operands {
 public:
  // A set of operands, of which an output may be exactly one: that is, work in place.
  using Set = uint32_t;

  // For [rows, cols] with rows `stride` bytes apart. Replaces a stride of 0 by the dense one.
  Set AddInput(const char* name, const void* data, const TypeInfo& info, size_t rows, size_t cols,
               size_t& stride) {
    Extent& extent = extents_[count_];
    extent.name = name;
    extent.begin = reinterpret_cast<uintptr_t>(data);
    extent.rows = rows;
    const size_t units = info.values == 1 ? cols : cols / info.values;
    bool bad = __builtin_mul_overflow(units, info.bytes, &extent.row_bytes);
    extent.stride = stride = stride == 0 ? extent.row_bytes : stride;
    size_t span = 0;
    bad |= __builtin_mul_overflow(rows - 1, stride, &span);
    bad |= __builtin_add_overflow(span, extent.row_bytes, &span);
    bad |= __builtin_add_overflow(extent.begin, span, &extent.end);
    if (bad || (span | stride) > PTRDIFF_MAX || stride < extent.row_bytes ||
        ((extent.begin | stride) & (info.alignment - 1)) != 0) {
      FailOnLayout(extent, info, cols);
    }
    bytes_ += rows * extent.row_bytes;
    return Set{1} << count_++;
  }

  void AddOutput(const char* name, const void* data, const TypeInfo& info, size_t rows, size_t cols,
                 size_t& stride, Set may_replace) {
    const size_t others = count_;
    AddInput(name, data, info, rows, cols, stride);
    const Extent& output = extents_[others];
    for (size_t i = 0; i < others; ++i) {
      const Extent& other = extents_[i];
      if (output.begin >= other.end || other.begin >= output.end) continue;
      const bool replaceable = (may_replace >> i & 1) != 0;
      const bool same = output.begin == other.begin && output.end == other.end &&
                        output.row_bytes == other.row_bytes;
      if (!(replaceable && same)) CheckInterleaved(output, other, replaceable);
    }
  }

  // Each of these ignores an absent operand.
  Set AddMatrix(const char* name, fusenorm_input& input, size_t rows, size_t cols) {
    if (input.data == nullptr) return 0;
    return AddInput(name, input.data, FloatInfo(name, input.type), rows, cols, input.stride);
  }

  void AddVector(const char* name, fusenorm_input input, size_t length) {
    input.stride = 0;
    AddMatrix(name, input, 1, length);
  }

  template <class T>
  void AddInputArray(const char* name, const T* data, size_t length) {
    size_t stride = 0;
    if (data != nullptr) AddInput(name, data, kInfoOf<T>, 1, length, stride);
  }

  template <class T>
  void AddOutputArray(const char* name, T* data, size_t length) {
    size_t stride = 0;
    if (data != nullptr) AddOutput(name, data, kInfoOf<T>, 1, length, stride, 0);
  }

  // Of all of them together.
  size_t bytes() const { return bytes_; }

 private:
  [[noreturn]] static void FailOnLayout(const Extent& extent, const TypeInfo& info, size_t cols);

  // For operands whose spans meet: fails unless their rows pass between each other.
  static void CheckInterleaved(const Extent& output, const Extent& other, bool replaceable);

  std::array<Extent, 16> extents_;
  size_t count_ = 0;
  size_t bytes_ = 0;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_OPERANDS_H_
