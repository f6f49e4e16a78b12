// fusenorm._native: the module's entry point, its errors and its settings.

#include <exception>

#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"
#include "runtime/hosts/python/native/python_threads.h"

namespace fusenorm::python {
namespace {

// `context_full` is the class of that error.
void Translate(const std::exception_ptr& exception, void* context_full) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyObject* type = PyExc_RuntimeError;
    if (error.status() == FUSENORM_INVALID_ARGUMENT) type = PyExc_ValueError;
    if (error.status() == FUSENORM_NAN_ROW) type = PyExc_ValueError;
    if (error.status() == FUSENORM_UNSUPPORTED) type = PyExc_NotImplementedError;
    if (error.status() == FUSENORM_BAD_FILE) type = PyExc_OSError;
    if (error.status() == FUSENORM_OUT_OF_MEMORY) type = PyExc_MemoryError;
    if (error.status() == FUSENORM_CONTEXT_FULL) type = static_cast<PyObject*>(context_full);
    PyErr_Format(type, "%s", error.what());  // It replaces bytes that are not UTF-8.
  }
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);
  ImportNumpy();
  const nb::handle context_full = PyErr_NewExceptionWithDoc(
      "fusenorm.ContextFullError", "A session has no room for the tokens. It stays usable.",
      PyExc_ValueError, nullptr);
  module.attr("ContextFullError") = context_full;
  nb::register_exception_translator(Translate, context_full.ptr());

  module.attr("version") = fusenorm_version();
  module.def(
      "target", [] { return TargetName().data(); },
      "The SIMD target in use: avx512, avx_vnni, avx2, neon or baseline.");
  module.def(
      "set_num_threads", [](nb::handle n) { SetThreadLimit(ToSize("n", n)); }, nb::arg("n").none(),
      "Bounds the threads of every later call. 0, the default, means OMP_NUM_THREADS if that "
      "is set, and otherwise all that may be used.");
  module.def(
      "get_num_threads", [] { return OwnPool()->threads(); },
      "How many threads a call on NumPy arrays, or a model, can use.");
  module.def("after_fork", AfterFork);
  DefineUnchecked(module, "empty_like", EmptyLike);

  BindRows(module);
  BindBackward(module);
  BindAutograd(module);
  BindRope(module);
  BindChannels(module);
  BindProduct(module);
  BindAttention(module);
  BindProgram(module);
  BindModel(module);
}

}  // namespace
}  // namespace fusenorm::python

NB_MODULE(_native, module) { fusenorm::python::Bind(module); }
