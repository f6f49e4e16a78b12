// The parts of fusenorm._native. _native.pyi describes what each adds.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_BINDINGS_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_BINDINGS_H_

#include <nanobind/nanobind.h>

namespace fusenorm::python {

// Defines a function with positional parameters that may be None. It checks them itself, since its
// errors can name them.
template <class Result, class... Parameters>
void DefineUnchecked(nanobind::module_& module, const char* name,
                     Result (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nanobind::arg().none())...);
}

// `norm` and `norm_backward`.
void Norm(int kind, nanobind::handle x, nanobind::handle residual_array,
          nanobind::handle weight_array, nanobind::handle bias_array, nanobind::handle out,
          nanobind::handle sum_out, nanobind::handle moments_out, nanobind::handle eps,
          nanobind::handle axis, const nanobind::dict& keywords);
void Backward(int kind, nanobind::handle x, nanobind::handle weight_array,
              nanobind::handle dy_array, nanobind::handle dsum_array, nanobind::handle dx_array,
              nanobind::handle dweight_array, nanobind::handle dbias_array, nanobind::handle eps,
              nanobind::handle axis, nanobind::handle weight_offset);

void BindAutograd(nanobind::module_& module);
void BindRows(nanobind::module_& module);
void BindBackward(nanobind::module_& module);
void BindRope(nanobind::module_& module);
void BindChannels(nanobind::module_& module);
void BindProduct(nanobind::module_& module);
void BindAttention(nanobind::module_& module);
void BindProgram(nanobind::module_& module);
void BindModel(nanobind::module_& module);

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_BINDINGS_H_
