// The gradients of LayerNorm and RMSNorm.

#include <memory>

#include "fusenorm/backward.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/rows.h"

namespace fusenorm::python {

void Backward(int kind, nb::handle x, nb::handle weight_array, nb::handle dy_array,
              nb::handle dsum_array, nb::handle dx_array, nb::handle dweight_array,
              nb::handle dbias_array, nb::handle eps, nb::handle axis, nb::handle weight_offset) {
  Operands operands;
  const Rows in(operands, "x", x, ToInteger("axis", axis));
  fusenorm_backward_args args = fusenorm_backward_args_init(static_cast<fusenorm_kind>(kind),
                                                            in.rows, in.cols, ToFloat("eps", eps));
  args.weight_offset = ToFloat("weight_offset", weight_offset);
  const Operand& weight = operands.Read("weight", weight_array).RequireFloat().RequireShape(in.row);
  const Operand& dy = in.Like(operands.Required("dy", dy_array));
  const Operand& dsum = in.Like(operands.Read("dsum", dsum_array));
  const Operand& dx = in.Like(operands.Write("dx", dx_array));
  const Operand& dweight =
      operands.Write("dweight", dweight_array).RequireFloat().RequireShape(in.row);
  const Operand& dbias = operands.Write("dbias", dbias_array).RequireFloat().RequireShape(in.row);
  operands.Settle();
  args.x = in.x.input();
  args.weight = weight.input();
  args.dy = dy.input();
  args.dsum = dsum.input();
  args.dx = dx.output();
  args.dweight = dweight.output();
  args.dbias = dbias.output();
  args.scratch_bytes = ScratchBytes(args);
  constexpr size_t kLine = 64;
  size_t room = args.scratch_bytes + kLine;
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(room);
  args.scratch = memory.get();
  std::align(kLine, args.scratch_bytes, args.scratch, room);
  operands.Run([&](fusenorm_pool* pool) { Run(args, pool); });
}

void BindBackward(nb::module_& module) { DefineUnchecked(module, "norm_backward", Backward); }

}  // namespace fusenorm::python
