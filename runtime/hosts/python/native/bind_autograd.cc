// The node that a norm is in torch's eager autograd. It calls only torch's Python functions, and so
// suits any version.

#include "runtime/hosts/python/native/bindings.h"

namespace fusenorm::python {
namespace {

namespace nb = nanobind;

// Never released, since the interpreter may be gone when statics are destroyed.
struct Known {
  static nb::handle Name(const char* name) { return PyUnicode_InternFromString(name); }

  nb::handle empty_like, promote_types, dense;
  nb::handle is_contiguous = Name("is_contiguous"), dtype = Name("dtype");
  nb::handle save = Name("save_for_backward"), saved = Name("saved_tensors");
  nb::handle needs = Name("needs_input_grad"), settings = Name("settings");
  nb::handle learned = Name("learned"), bias = Name("bias");
};

const Known& Torch() {
  static Known* known = nullptr;  // Guarded by the GIL, which an import may release.
  if (known == nullptr) {
    const nb::module_ torch = nb::module_::import_("torch");
    const nb::module_ ours = nb::module_::import_("fusenorm.torch._autograd");
    known = new Known{nb::getattr(torch, "empty_like").release(),
                      nb::getattr(torch, "promote_types").release(),
                      nb::getattr(ours, "dense").release()};
  }
  return *known;
}

nb::object DenseLike(nb::handle x, nb::handle dtype = Py_None) {
  const Known& torch = Torch();
  if (dtype.is_none() && x.attr(torch.is_contiguous)().is(Py_True)) return torch.empty_like(x);
  return torch.dense(x, dtype);
}

// It leaves in `ctx` what _autograd.py's `remember` does, and the bias.
nb::object Forward(nb::handle ctx, nb::handle x, nb::handle residual, nb::handle weight,
                   nb::handle bias, const nb::tuple& settings) {
  const Known& torch = Torch();
  const nb::handle kind = settings[0], eps = settings[1], axis = settings[2], offset = settings[3];
  nb::dict options;
  if (nb::bool_(offset)) options["weight_offset"] = offset;
  if (const nb::handle rounds = settings[4]; nb::bool_(rounds))
    options["round_normalized"] = rounds;
  const bool add = !residual.is_none();
  const nb::object y = DenseLike(x, settings[5]), sum = add ? DenseLike(residual) : nb::none();
  Norm(nb::cast<int>(kind), x, residual, weight, bias, y, sum, Py_None, eps, axis, options);

  ctx.attr(torch.save)(add ? nb::handle(sum) : x, weight);
  nb::object dtype = x.attr(torch.dtype);
  if (add) dtype = torch.promote_types(dtype, residual.attr(torch.dtype));
  nb::setattr(ctx, torch.settings, nb::make_tuple(kind, eps, axis, offset, dtype));
  const auto needs = nb::borrow<nb::tuple>(ctx.attr(torch.needs));
  nb::setattr(ctx, torch.learned, nb::make_tuple(needs[0], needs[1], needs[2], needs[3]));
  nb::setattr(ctx, torch.bias, bias);
  return add ? nb::make_tuple(y, sum) : y;
}

nb::object Gradients(nb::handle ctx, nb::handle dy, nb::handle dsum) {
  const Known& torch = Torch();
  const auto settings = nb::borrow<nb::tuple>(ctx.attr(torch.settings));
  const auto learned = nb::borrow<nb::tuple>(ctx.attr(torch.learned));
  const auto saved = nb::borrow<nb::tuple>(ctx.attr(torch.saved));
  const auto learns = [&](size_t input) { return learned[input].ptr() == Py_True; };
  const nb::handle s = saved[0], weight = saved[1], dtype = settings[4], none = Py_None;
  const nb::object dx = learns(0) || learns(1)
                            ? DenseLike(s, dtype.is(s.attr(torch.dtype)) ? none : dtype)
                            : nb::none();
  const nb::object dweight = learns(2) ? torch.empty_like(weight) : nb::none();
  const nb::object dbias = learns(3) ? torch.empty_like(ctx.attr(torch.bias)) : nb::none();
  Backward(nb::cast<int>(settings[0]), s, weight, dy, dsum, dx, dweight, dbias, settings[1],
           settings[2], settings[3]);
  return nb::make_tuple(learns(0) ? nb::handle(dx) : none, learns(1) ? nb::handle(dx) : none,
                        dweight, dbias, none);
}

}  // namespace

void BindAutograd(nb::module_& module) {
  DefineUnchecked(module, "node_forward", Forward);
  DefineUnchecked(module, "node_backward", Gradients);
}

}  // namespace fusenorm::python
