// Attention. _attention.py allocates the result, and has checked that q, k and v have three axes.

#include <memory>

#include "fusenorm/attention.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

void Attention(nb::handle q_array, nb::handle k_array, nb::handle v_array, nb::handle mask_array,
               bool causal, nb::handle window, nb::handle scale, nb::handle soft_cap,
               nb::handle out) {
  Operands operands;
  const Operand& q = operands.Required("q", q_array).RequireFloat().AsHeads();
  Operand& k = operands.Required("k", k_array).RequireFloat().AsHeads();
  const int64_t kv_shape[] = {k.shape()[0], k.shape()[1], q.shape()[2]};
  k.RequireShape(kv_shape);
  const Operand& v =
      operands.Required("v", v_array).RequireFloat().RequireShape(kv_shape).AsHeads();
  if (kv_shape[1] == 0)
    RaiseValueError("k has shape %s, with no heads", Describe(kv_shape).c_str());
  const int64_t mask_shape[] = {q.shape()[0], kv_shape[0]};
  const Operand& mask =
      operands.Read("mask", mask_array).RequireFloat().RequireShape(mask_shape).RowsBefore(1);
  const Operand& y =
      operands.Write("out", out).RequireRows(q.shape().first(1), Count(q.shape().subspan(1)));

  fusenorm_attention_args args =
      fusenorm_attention_args_init(q.shape()[0], kv_shape[0], q.shape()[1], q.shape()[2]);
  args.kv_heads = kv_shape[1];
  args.causal = causal ? 1 : 0;
  args.window = ToSize("window", window);
  args.scale = scale.is_none() ? 0 : ToScale("scale", scale);
  args.soft_cap = ToFloat("soft_cap", soft_cap);
  args.scratch_bytes = ScratchBytes(args);
  const auto scratch = std::make_unique_for_overwrite<float[]>(args.scratch_bytes / sizeof(float));
  args.scratch = scratch.get();
  operands.Settle();
  args.q = q.heads();
  args.k = k.heads();
  args.v = v.heads();
  args.mask = mask.input();
  args.y = y.output();
  operands.Run([&](fusenorm_pool* pool) { Run(args, pool); });
}

}  // namespace

void BindAttention(nb::module_& module) { DefineUnchecked(module, "attention", Attention); }

}  // namespace fusenorm::python
