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

void BindRows(nanobind::module_& module);
void BindBackward(nanobind::module_& module);
void BindRope(nanobind::module_& module);
void BindChannels(nanobind::module_& module);
void BindProduct(nanobind::module_& module);
void BindAttention(nanobind::module_& module);
void BindModel(nanobind::module_& module);

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_BINDINGS_H_
