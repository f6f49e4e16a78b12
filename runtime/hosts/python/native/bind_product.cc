// Packed matrices and their product. _product.py allocates the matrices' memory and the results.

#include <nanobind/ndarray.h>

#include <algorithm>

#include "fusenorm/product.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

// From a tuple of its type, outputs, inputs and memory.
fusenorm_matrix MatrixOf(nb::handle tuple) {
  fusenorm_matrix matrix =
      fusenorm_matrix_init(static_cast<fusenorm_type>(nb::cast<int>(tuple[0])),
                           nb::cast<size_t>(tuple[1]), nb::cast<size_t>(tuple[2]));
  const auto memory = nb::cast<nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig>>(tuple[3]);
  matrix.data = memory.data();
  matrix.bytes = memory.size();
  return matrix;
}

size_t MatrixBytes(int type, size_t outputs, size_t inputs) {
  fusenorm_matrix matrix = fusenorm_matrix_init(static_cast<fusenorm_type>(type), outputs, inputs);
  Check(fusenorm_matrix_bytes(&matrix, &matrix.bytes));
  return matrix.bytes;
}

const Operand& AsRowsOf(const fusenorm_matrix& matrix, Operand& weights) {
  const auto outputs = static_cast<int64_t>(matrix.outputs);
  if (weights.element() == Element::kU8 && matrix.type > FUSENORM_Q8_0) {
    return weights.RequireBlocks({&outputs, 1}, MatrixBytes(matrix.type, 32, matrix.inputs) / 32,
                                 matrix.type);
  }
  return weights.RequireRows({&outputs, 1}, matrix.inputs);
}

void Pack(nb::handle packed, nb::handle array) {
  const fusenorm_matrix matrix = MatrixOf(packed);
  Operands operands;
  const Operand& weights = AsRowsOf(matrix, operands.Required("weights", array));
  operands.Settle();
  operands.Run([&](fusenorm_pool* pool) {
    Check(fusenorm_pack(&matrix, 0, matrix.outputs, weights.input(), pool));
  });
}

void Unpack(nb::handle packed, nb::handle array) {
  const fusenorm_matrix matrix = MatrixOf(packed);
  Operands operands;
  const Operand& weights = AsRowsOf(matrix, operands.Write("out", array));
  operands.Settle();
  operands.Run([&](fusenorm_pool* pool) {
    Check(fusenorm_unpack(&matrix, 0, matrix.outputs, weights.output(), pool));
  });
}

void Product(nb::handle x_array, nb::handle packed, nb::handle bias_array, nb::handle packed_gate,
             nb::handle gate_bias_array, int activation, nb::handle soft_cap, nb::handle out) {
  const fusenorm_matrix weights = MatrixOf(packed);
  const fusenorm_matrix gate = packed_gate.is_none() ? fusenorm_matrix{} : MatrixOf(packed_gate);
  Operands operands;
  Operand& x = operands.Required("x", x_array);
  const Shape leading = x.shape().first(std::max<size_t>(x.shape().size(), 1) - 1);
  x.RequireRows(leading, weights.inputs);
  const auto outputs = static_cast<int64_t>(weights.outputs);
  const auto vector = [&](const char* name, nb::handle array) -> const Operand& {
    return operands.Read(name, array).RequireFloat().RequireShape({&outputs, 1});
  };
  const Operand& bias = vector("bias", bias_array);
  const Operand& gate_bias = vector("gate_bias", gate_bias_array);
  const Operand& y = operands.Write("out", out).RequireRows(leading, weights.outputs);

  fusenorm_product_args args = fusenorm_product_args_init(&weights, Count(leading));
  args.activation = static_cast<fusenorm_function>(activation);
  args.soft_cap = ToFloat("soft_cap", soft_cap);
  if (!packed_gate.is_none()) args.gate = &gate;
  operands.Settle();
  args.x = x.input();
  args.bias = bias.input();
  args.gate_bias = gate_bias.input();
  args.y = y.output();
  operands.Run([&](fusenorm_pool* pool) { Run(args, pool); });
}

}  // namespace

void BindProduct(nb::module_& module) {
  module.def("matrix_bytes", MatrixBytes);
  DefineUnchecked(module, "pack", Pack);
  DefineUnchecked(module, "unpack", Unpack);
  DefineUnchecked(module, "product", Product);
}

}  // namespace fusenorm::python
