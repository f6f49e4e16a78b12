// Checks a call's arrays, and copies those that a kernel cannot use as they are.

#include "runtime/hosts/python/native/operands.h"

#include <algorithm>
#include <cstdarg>
#include <numeric>
#include <vector>

namespace fusenorm::python {
namespace {

// NumPy and torch do the copying.
nb::object Helper(const char* name) { return nb::module_::import_("fusenorm._arrays").attr(name); }

// Whether torch is in forward-mode AD. Every call on tensors asks, so the look-ups are kept.
bool InDualLevel() {
  static nb::handle module, name;  // Guarded by the GIL, which an import may release.
  if (!module.is_valid()) {
    name = PyUnicode_InternFromString("_current_level");
    module = nb::module_::import_("torch.autograd.forward_ad").release();
  }
  return nb::cast<int>(module.attr(name)) >= 0;
}

}  // namespace

Operand& Operand::RequireFloat() {
  return RequireElement(std::min(element(), Element::kBf16), "float32, float16 or bfloat16");
}

Operand& Operand::RequireElement(Element element, const char* what) {
  if (!is_open() || this->element() == element) return *this;
  nb::raise_type_error("%s has dtype %s; it must be %s", name_,
                       DescribeAttribute(array(), "dtype").c_str(), what);
}

Operand& Operand::RequireShape(Shape shape) {
  if (!is_open() || std::ranges::equal(this->shape(), shape)) return *this;
  RaiseValueError("%s has shape %s; it must be %s", name_, Describe(this->shape()).c_str(),
                  Describe(shape).c_str());
}

Operand& Operand::RequireCount(size_t count) {
  if (!is_open() || Count(shape()) == count) return *this;
  RaiseValueError("%s has shape %s; it must have %zu elements", name_, Describe(shape()).c_str(),
                  count);
}

Operand& Operand::RequireRows(Shape leading, size_t cols, fusenorm_type as_bytes) {
  if (element() != Element::kU8) return RequireFloat().RequireLast(leading, cols);
  size_t values = 1, bytes = 1;
  const char* kind = fusenorm_type_name(as_bytes, &values, &bytes);
  if (cols % values != 0) {
    RaiseValueError("%s is %s, which needs rows that are a multiple of %zu, not %zu", name_, kind,
                    values, cols);
  }
  blocks_ = as_bytes;
  AlignTo(std::gcd(bytes, as_bytes == FUSENORM_F32 || as_bytes == FUSENORM_Q8_K ? 4 : 2));
  return RequireLast(leading, cols / values * bytes);
}

Operand& Operand::RequireLast(Shape leading, size_t last) {
  std::vector<int64_t> shape(leading.begin(), leading.end());
  shape.push_back(static_cast<int64_t>(last));
  return RequireShape(shape).RowsBefore(leading.size());
}

bool Operand::FindStride() {
  if (channels_last_) return true;
  if (heads_) {
    const std::optional<std::array<size_t, 2>> strides = NestedStrides();
    if (!strides) return false;
    stride_ = (*strides)[0];
    head_stride_ = (*strides)[1];
    if (in_order_ && stride_ < head_stride_ * shape()[1]) return false;
    return ((reinterpret_cast<uintptr_t>(data()) | stride_ | head_stride_) & (alignment_ - 1)) == 0;
  }
  const std::optional<size_t> stride = RowStride(axis_);
  stride_ = axis_ == 0 ? 0 : stride.value_or(0);
  return stride && ((reinterpret_cast<uintptr_t>(data()) | stride_) & (alignment_ - 1)) == 0;
}

bool Operand::IsInPlaceWith(const Operand& output) const {
  return in_place_ && output.in_place_ && data() == output.data() && stride_ == output.stride_ &&
         element_bytes() == output.element_bytes();
}

void Operand::ReplaceWithCopy() {
  if (written_) destination_ = nb::borrow(array());
  Open(name_, Helper("dense_copy")(array(), channels_last_));
  stride_ = head_stride_ = 0;
}

Operand& Operands::Add(const char* name, nb::handle array, bool written) {
  Operand& operand = operands_.at(count_++);
  operand.name_ = name;
  operand.written_ = written;
  operand.Open(name, array);
  if (written && operand.read_only()) RaiseValueError("%s is read-only", name);
  if (written && operand.IsBroadcast()) {
    RaiseValueError("%s is a broadcast view, whose elements share memory", name);
  }
  return operand;
}

void Operands::Settle() {
  for (Operand& operand : present()) {
    if (operand.is_tensor() && InDualLevel()) {
      Helper("refuse_tangent")(operand.name_, operand.array());
    }
    if (operand.FindStride()) continue;
    // The library refuses outputs that share bytes, but cannot see through a copy.
    for (const Operand& other : present()) {
      if (operand.written_ && other.written_ && &other != &operand && operand.MayOverlap(other) &&
          Helper("share_bytes")(operand.array(), other.array()).is(Py_True)) {
        RaiseValueError("%s overlaps %s", operand.name_, other.name_);
      }
    }
    operand.ReplaceWithCopy();
  }
  for (const Operand& output : present()) {
    if (!output.written_) continue;
    for (Operand& input : present()) {
      if (!input.written_ && input.MayOverlap(output) && !input.IsInPlaceWith(output)) {
        input.ReplaceWithCopy();
      }
    }
  }
}

void Operands::CopyOut() {
  for (const Operand& operand : present()) {
    if (operand.destination_.is_valid()) operand.destination_[nb::ellipsis()] = operand.array();
  }
}

float ToFloat(const char* name, nb::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    nb::raise_type_error("%s is of type %s; it must be a number", name,
                         nb::inst_name(value).c_str());
  }
  return static_cast<float>(number);
}

float ToScale(const char* name, nb::handle value) {
  const float scale = ToFloat(name, value);
  if (scale == 0) {
    RaiseValueError("%s is %s; it must not be 0 in float32", name, nb::str(value).c_str());
  }
  return scale;
}

int64_t ToInteger(const char* name, nb::handle value) {
  if (PyIndex_Check(value.ptr()) == 0) {
    nb::raise_type_error("%s is of type %s; it must be an integer", name,
                         nb::inst_name(value).c_str());
  }
  const Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), nullptr);  // Saturates.
  if (number == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
  return number;
}

size_t ToSize(const char* name, nb::handle value) {
  const int64_t number = ToInteger(name, value);
  if (number < 0) RaiseValueError("%s is %s; it cannot be negative", name, nb::str(value).c_str());
  return number;
}

void RaiseValueError(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyErr_FormatV(PyExc_ValueError, format, arguments);
  va_end(arguments);
  nb::raise_python_error();
}

}  // namespace fusenorm::python
