// Attention. _attention.py allocates the result, and has checked that q, k and v have three axes.

#include <memory>

#include "fusenorm/attention.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

// `types` are those of k's and v's bytes, if they are bytes.
void Attention(nb::handle q_array, nb::handle k_array, nb::handle v_array, const nb::tuple& types,
               int64_t value_dim, nb::handle mask_array, nb::handle sinks_array,
               nb::handle slopes_array, bool causal, nb::handle window, nb::handle scale,
               nb::handle soft_cap, bool narrow, nb::handle out) {
  Operands operands;
  const Operand& q = operands.Required("q", q_array).RequireFloat().AsHeads();
  Operand& k = operands.Required("k", k_array).AsHeads();
  const Shape kv_shape = k.shape().first(2);
  const auto type = [&](size_t i) { return static_cast<fusenorm_type>(nb::cast<int>(types[i])); };
  k.RequireRows(kv_shape, q.shape()[2], type(0));
  const Operand& v =
      operands.Required("v", v_array).RequireRows(kv_shape, value_dim, type(1)).AsHeads();
  if (kv_shape[1] == 0)
    RaiseValueError("k has shape %s, with no heads", Describe(k.shape()).c_str());
  if (value_dim == 0)
    RaiseValueError("v has shape %s, with empty heads", Describe(v.shape()).c_str());
  const int64_t mask_shape[] = {q.shape()[0], kv_shape[0]};
  const Operand& mask =
      operands.Read("mask", mask_array).RequireFloat().RequireShape(mask_shape).RowsBefore(1);
  const Shape heads = q.shape().subspan(1, 1);
  const Operand& sinks = operands.Read("sinks", sinks_array).RequireFloat().RequireShape(heads);
  const Operand& slopes = operands.Read("slopes", slopes_array).RequireFloat().RequireShape(heads);
  const Operand& y =
      operands.Write("out", out).RequireRows(q.shape().first(1), heads[0] * value_dim);

  fusenorm_attention_args args =
      fusenorm_attention_args_init(q.shape()[0], kv_shape[0], q.shape()[1], q.shape()[2]);
  args.value_dim = value_dim;
  args.narrow = narrow ? 1 : 0;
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
  args.sinks = sinks.input();
  args.slopes = slopes.input();
  args.y = y.output();
  operands.Run([&](fusenorm_pool* pool) {
    args.workspace_bytes = WorkspaceBytes(args, fusenorm_pool_threads(pool));
    const auto workspace = std::make_unique_for_overwrite<std::byte[]>(args.workspace_bytes);
    args.workspace = workspace.get();
    Run(args, pool);
  });
}

}  // namespace

void BindAttention(nb::module_& module) { DefineUnchecked(module, "attention", Attention); }

}  // namespace fusenorm::python
