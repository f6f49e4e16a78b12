// Matrices and their product. _product.py allocates the packed ones and the results.

#include <algorithm>
#include <memory>

#include "fusenorm/product.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

// From a tuple of its type, outputs, inputs and rows.
class Matrix {
 public:
  Matrix(const char* name, nb::handle tuple, Operands& operands, bool written = false)
      : matrix_(fusenorm_matrix_init(static_cast<fusenorm_type>(nb::cast<int>(tuple[0])),
                                     nb::cast<size_t>(tuple[1]), nb::cast<size_t>(tuple[2]))),
        rows_(written ? operands.Write(name, tuple[3]) : operands.Required(name, tuple[3])) {
    const auto outputs = static_cast<int64_t>(matrix_.outputs);
    rows_.RequireRows({&outputs, 1}, matrix_.inputs, matrix_.type);
  }

  const Operand& rows() const { return rows_; }
  const fusenorm_matrix* get() const { return &matrix_; }
  // After Operands::Settle.
  const fusenorm_matrix* Settled() {
    matrix_ = fusenorm_matrix_of(rows_.input(), matrix_.outputs, matrix_.inputs);
    return &matrix_;
  }

 private:
  fusenorm_matrix matrix_;
  Operand& rows_;
};

nb::list Types() {
  nb::list types;
  size_t values = 0, bytes = 0;
  while (const char* name =
             fusenorm_type_name(static_cast<fusenorm_type>(types.size()), &values, &bytes)) {
    types.append(nb::make_tuple(name, values, bytes));
  }
  return types;
}

size_t MatrixBytes(int type, size_t outputs, size_t inputs) {
  fusenorm_matrix matrix = fusenorm_matrix_init(static_cast<fusenorm_type>(type), outputs, inputs);
  Check(fusenorm_matrix_bytes(&matrix, &matrix.bytes));
  return matrix.bytes;
}

void Pack(nb::handle packed, nb::handle given) {
  Operands operands;
  const Matrix weights("weights", given, operands);
  Matrix target("matrix", packed, operands, /*written=*/true);
  operands.Settle();
  fusenorm_matrix matrix = *target.Settled();
  matrix.bytes = Count(target.rows().shape());
  operands.Run([&](fusenorm_pool* pool) {
    Check(fusenorm_pack(&matrix, 0, matrix.outputs, weights.rows().input(), pool));
  });
}

void Unpack(nb::handle packed, nb::handle out) {
  Operands operands;
  const Matrix weights("out", out, operands, /*written=*/true);
  Matrix matrix("matrix", packed, operands);
  operands.Settle();
  operands.Run([&](fusenorm_pool* pool) {
    Check(fusenorm_unpack(matrix.Settled(), 0, weights.get()->outputs, weights.rows().output(),
                          pool));
  });
}

// The size of a row of bytes says which quant blocks they are.
fusenorm_type BlocksOf(const Operand& x, size_t cols) {
  size_t values = 0, bytes = 0;
  fusenorm_type_name(FUSENORM_Q8_K, &values, &bytes);
  const bool fits = !x.shape().empty() && x.shape().back() * values == cols * bytes;
  return fits ? FUSENORM_Q8_K : FUSENORM_Q8_0;
}

void Product(nb::handle x_array, nb::handle weights_tuple, nb::handle bias_array,
             nb::handle gate_tuple, nb::handle gate_bias_array, int activation, nb::handle soft_cap,
             bool narrow, nb::handle out) {
  Operands operands;
  Operand& x = operands.Required("x", x_array);
  Matrix weights("weights", weights_tuple, operands);
  std::optional<Matrix> gate;
  if (!gate_tuple.is_none()) gate.emplace("gate", gate_tuple, operands);
  const Shape leading = x.shape().first(std::max<size_t>(x.shape().size(), 1) - 1);
  x.RequireRows(leading, weights.get()->inputs, BlocksOf(x, weights.get()->inputs));
  const auto outputs = static_cast<int64_t>(weights.get()->outputs);
  const auto vector = [&](const char* name, nb::handle array) -> const Operand& {
    return operands.Read(name, array).RequireFloat().RequireShape({&outputs, 1});
  };
  const Operand& bias = vector("bias", bias_array);
  const Operand& gate_bias = vector("gate_bias", gate_bias_array);
  const Operand& y = operands.Write("out", out).RequireRows(leading, outputs);

  operands.Settle();
  fusenorm_product_args args = fusenorm_product_args_init(weights.Settled(), Count(leading));
  args.activation = static_cast<fusenorm_function>(activation);
  args.soft_cap = ToFloat("soft_cap", soft_cap);
  args.narrow = narrow ? 1 : 0;
  if (gate) args.gate = gate->Settled();
  args.x = x.input();
  args.bias = bias.input();
  args.gate_bias = gate_bias.input();
  args.y = y.output();
  operands.Run([&](fusenorm_pool* pool) {
    args.workspace_bytes = WorkspaceBytes(args, fusenorm_pool_threads(pool));
    const auto workspace = std::make_unique_for_overwrite<std::byte[]>(args.workspace_bytes);
    args.workspace = workspace.get();
    Run(args, pool);
  });
}

}  // namespace

void BindProduct(nb::module_& module) {
  module.def("types", Types);
  module.def("matrix_bytes", MatrixBytes);
  DefineUnchecked(module, "pack", Pack);
  DefineUnchecked(module, "unpack", Unpack);
  DefineUnchecked(module, "product", Product);
}

}  // namespace fusenorm::python
