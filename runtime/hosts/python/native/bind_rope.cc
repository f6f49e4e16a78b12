// The RMSNorm of each head, with the rotary embedding.

#include "fusenorm/rope.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

void NormThenRope(nb::handle x_array, nb::handle weight_array, nb::handle cos_array,
                  nb::handle sin_array, nb::handle eps, nb::handle weight_offset, bool interleaved,
                  nb::handle out) {
  Operands operands;
  Operand& x = operands.Required("x", x_array).RequireFloat().RowsBefore(1).AllowInPlace();
  const Shape shape = x.shape();
  if (shape.size() != 3) {
    RaiseValueError("x has shape %s; it must be (tokens, heads, size)", Describe(shape).c_str());
  }
  Operand& cos = operands.Required("cos", cos_array).RequireFloat().RowsBefore(1);
  const Shape angles = cos.shape();
  if (angles.size() != 2 || angles[0] != shape[0] || angles[1] < 1 || angles[1] > shape[2] / 2) {
    RaiseValueError(
        "cos has shape %s; for x of %s it must be (tokens, pairs), with 1 to size / 2 pairs",
        Describe(angles).c_str(), Describe(shape).c_str());
  }
  const Operand& sin =
      operands.Required("sin", sin_array).RequireFloat().RequireShape(angles).RowsBefore(1);
  const Operand& weight =
      operands.Read("weight", weight_array).RequireFloat().RequireShape(shape.last(1));
  Operand& y = operands.Write("out", out).RequireElement(x.element(), "that of x");
  y.RequireShape(shape).RowsBefore(1).AllowInPlace();
  fusenorm_rope_args args =
      fusenorm_rope_args_init(shape[0], shape[1], shape[2], ToFloat("eps", eps));
  args.pairs = angles[1];
  args.interleaved = interleaved ? 1 : 0;
  args.weight_offset = ToFloat("weight_offset", weight_offset);
  operands.Settle();
  args.x = x.input();
  args.weight = weight.input();
  args.cos = cos.input();
  args.sin = sin.input();
  args.y = y.output();
  operands.Run([&](fusenorm_pool* pool) { Run(args, pool); });
}

}  // namespace

void BindRope(nb::module_& module) { DefineUnchecked(module, "rms_norm_rope", NormThenRope); }

}  // namespace fusenorm::python
