#include "runtime/ops/operands.h"

namespace fusenorm {
namespace {

bool Meets(const Extent& extent, uintptr_t begin, uintptr_t end) {
  // Only the first row that ends after `begin` can.
  const uintptr_t first_end = extent.begin + extent.row_bytes;
  const size_t row = begin < first_end ? 0 : (begin - first_end) / extent.stride + 1;
  return row < extent.rows && extent.begin + row * extent.stride < end;
}

bool ShareAByte(const Extent& a, const Extent& b) {
  if (a.begin < b.begin) return ShareAByte(b, a);
  // With one stride, each later row of `a` lies among b's as its first does.
  const size_t rows = a.stride == b.stride ? 1 : a.rows;
  for (size_t row = 0; row < rows; ++row) {
    const uintptr_t begin = a.begin + row * a.stride;
    if (Meets(b, begin, begin + a.row_bytes)) return true;
  }
  return false;
}

}  // namespace

void FailOnType(const char* name, fusenorm_type type) {
  Fail(FUSENORM_INVALID_ARGUMENT, "%s.type is %d: it must be FUSENORM_F32, _F16 or _BF16", name,
       type);
}

const TypeInfo& FloatOrQ8Info(const char* name, fusenorm_type type, const char* cols_name,
                              size_t cols) {
  if (!IsFloat(type) && type != FUSENORM_Q8_0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.type is %d: it must be FUSENORM_F32, _F16, _BF16 or _Q8_0",
         name, type);
  }
  return RowInfo(name, type, cols_name, cols);
}

const TypeInfo& RowInfo(const char* name, fusenorm_type type, const char* cols_name, size_t cols) {
  if (!IsRowType(type)) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s.type is %d: it must be FUSENORM_F32, _F16, _BF16, _Q8_0 or _Q8_K", name, type);
  }
  const TypeInfo& info = InfoOf(type);
  if (cols % info.values != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s is %zu: %s.type %s needs a multiple of its block of %zu",
         cols_name, cols, name, info.name, info.values);
  }
  return info;
}

void FailOnEps(float eps) {
  Fail(FUSENORM_INVALID_ARGUMENT, "eps is %g: it must be finite and not negative", eps);
}

size_t CheckedProduct(size_t a, size_t b, const char* what) {
  size_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s overflows: %zu times %zu", what, a, b);
  }
  return product;
}

void Operands::FailOnLayout(const Extent& extent, const TypeInfo& info, size_t cols) {
  if (extent.begin % info.alignment != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s is misaligned: its address must be a multiple of %zu",
         extent.name, info.alignment);
  }
  if (cols / info.values <= PTRDIFF_MAX / info.bytes) {
    if (extent.stride < extent.row_bytes) {
      Fail(FUSENORM_INVALID_ARGUMENT,
           "%s.stride is %zu bytes, shorter than a row of %zu: pass bytes, or 0 for dense rows",
           extent.name, extent.stride, extent.row_bytes);
    }
    if (extent.stride % info.alignment != 0) {
      Fail(FUSENORM_INVALID_ARGUMENT,
           "%s.stride is %zu bytes, which leaves rows misaligned: it must be a multiple of %zu",
           extent.name, extent.stride, info.alignment);
    }
  }
  Fail(FUSENORM_INVALID_ARGUMENT,
       "the size of %s overflows: rows is %zu, cols is %zu and its stride is %zu bytes",
       extent.name, extent.rows, cols, extent.stride);
}

void Operands::CheckInterleaved(const Extent& output, const Extent& other, bool replaceable) {
  if (!ShareAByte(output, other)) return;
  if (!replaceable) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s overlaps %s: pass separate buffers", output.name,
         other.name);
  }
  Fail(FUSENORM_INVALID_ARGUMENT,
       "%s overlaps %s without being the same buffer: pass identical data, stride and element size "
       "for in-place, or separate buffers",
       output.name, other.name);
}

}  // namespace fusenorm
