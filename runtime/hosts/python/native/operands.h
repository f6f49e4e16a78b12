// The arrays of one call, checked and turned into the library's operands.
//
// An array that a kernel cannot use as it is goes through a dense copy, and so does an input that
// an output would overwrite too early. So a call gives the same result for any layout or aliasing.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_OPERANDS_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_OPERANDS_H_

#include <array>

#include "fusenorm/attention.h"
#include "fusenorm/fusenorm.hpp"
#include "runtime/hosts/python/native/array_view.h"
#include "runtime/hosts/python/native/python_threads.h"

namespace fusenorm::python {

class Operand : public ArrayView {
 public:
  // Each of these raises an error that names the operand, and does nothing if it is absent.
  Operand& RequireFloat();
  Operand& RequireElement(Element element, const char* what);
  Operand& RequireShape(Shape shape);
  Operand& RequireCount(size_t count);

  // Its axes before `axis` are rows, which may have gaps between them. By default it is one row.
  Operand& RowsBefore(size_t axis) {
    axis_ = axis;
    return *this;
  }

  // The kernel reads each element of this input before it writes that of a like-marked output.
  Operand& AllowInPlace() {
    in_place_ = true;
    return *this;
  }

  // It is channels-last, and the kernel is told so.
  void KeepChannelsLast() { channels_last_ = true; }

  // It is [tokens, heads, head_dim], and the kernel takes both strides.
  Operand& AsHeads() {
    heads_ = true;
    return *this;
  }

  // Of such an operand: the first stride must be the longer one.
  void KeepAxesInOrder() { in_order_ = true; }

  // Its last axis is a row of `cols` floats or, if its elements are bytes, of values of `as_bytes`.
  // The axes before that are `leading`.
  Operand& RequireRows(Shape leading, size_t cols, fusenorm_type as_bytes = FUSENORM_Q8_0);

  // Its address must be a multiple of `bytes`, as must its stride.
  void AlignTo(size_t bytes) { alignment_ = bytes; }

  // These are valid after Operands::Settle. An absent operand gives zeros.
  fusenorm_input input() const { return {data(), type(), stride_}; }
  fusenorm_output output() const { return {data(), type(), stride_}; }
  fusenorm_heads heads() const { return {data(), type(), stride_, head_stride_}; }
  float* floats() const { return reinterpret_cast<float*>(data()); }

 private:
  friend class Operands;

  fusenorm_type type() const { return blocks_.value_or(static_cast<fusenorm_type>(element())); }
  Operand& RequireLast(Shape leading, size_t last);
  bool FindStride();
  bool IsInPlaceWith(const Operand& output) const;
  void ReplaceWithCopy();

  const char* name_ = nullptr;
  bool written_ = false;
  bool in_place_ = false;
  bool channels_last_ = false;
  bool heads_ = false;
  bool in_order_ = false;
  std::optional<fusenorm_type> blocks_;
  size_t axis_ = 0;
  size_t alignment_ = 1;
  size_t stride_ = 0;
  size_t head_stride_ = 0;
  nb::object destination_;  // The caller's array, if the kernel writes to a copy.
};

class Operands {
 public:
  // None gives an absent operand, except to Required.
  Operand& Required(const char* name, nb::handle array) { return Add(name, array, false); }
  Operand& Read(const char* name, nb::handle array) {
    return array.is_none() ? absent_ : Add(name, array, false);
  }
  Operand& Write(const char* name, nb::handle array) {
    return array.is_none() ? absent_ : Add(name, array, true);
  }

  // Refuses a tensor with a forward-mode tangent, and makes the copies that are needed.
  void Settle();

  // Calls body(pool) without the GIL, then copies out. The first operand chooses the threads.
  template <class Body>
  void Run(Body body) {
    const std::shared_ptr<ThreadPool> pool = operands_[0].is_tensor() ? TorchPool() : OwnPool();
    try {
      const nb::gil_scoped_release released;
      body(*pool);
    } catch (const Error& error) {
      if (error.status() == FUSENORM_NAN_ROW) CopyOut();  // The one failure that has written.
      throw;
    }
    CopyOut();
  }

 private:
  static constexpr size_t kMaxOperands = 15;

  Operand& Add(const char* name, nb::handle array, bool written);
  std::span<Operand> present() { return {operands_.data(), count_}; }
  void CopyOut();

  std::array<Operand, kMaxOperands> operands_;
  size_t count_ = 0;
  Operand absent_;
};

// A parameter as a number, or an error that names it.
float ToFloat(const char* name, nb::handle value);
// Not 0, which the library would take for a field that was left unset.
float ToScale(const char* name, nb::handle value);
int64_t ToInteger(const char* name, nb::handle value);
size_t ToSize(const char* name, nb::handle value);

// Raises ValueError, with a message as by printf.
[[noreturn, gnu::format(printf, 1, 2)]] void RaiseValueError(const char* format, ...);

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_OPERANDS_H_
