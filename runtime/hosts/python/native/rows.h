// An array as the rows of a norm.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_ROWS_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_ROWS_H_

#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {

// x, with its axes split into those of the rows and those of a row.
struct Rows {
  Rows(Operands& operands, const char* name, nb::handle array, int64_t first_axis)
      : x(operands.Required(name, array).RequireFloat()) {
    const auto rank = static_cast<int64_t>(x.shape().size());
    if (first_axis < -rank || first_axis >= rank) {
      RaiseValueError("axis is %zd, but %s has shape %s", static_cast<Py_ssize_t>(first_axis), name,
                      Describe(x.shape()).c_str());
    }
    axis = first_axis < 0 ? first_axis + rank : first_axis;
    row = x.shape().subspan(axis);
    rows = Count(x.shape().first(axis));
    cols = Count(row);
    Like(x);
  }

  Operand& Like(Operand& operand) const {
    return operand.RequireFloat().RequireShape(x.shape()).RowsBefore(axis).AllowInPlace();
  }

  Operand& x;
  size_t axis;
  Shape row;
  size_t rows;
  size_t cols;
};

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_ROWS_H_
