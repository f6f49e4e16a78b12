// Matrices and their product. _product.py allocates the packed ones and the results.

#include <nanobind/ndarray.h>

#include <algorithm>
#include <memory>

#include "fusenorm/product.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

// From a tuple of its type, outputs, inputs and rows. Those of experts have an axis for them first.
class Matrix {
 public:
  Matrix(const char* name, nb::handle tuple, Operands& operands, bool written = false)
      : matrix_(fusenorm_matrix_init(static_cast<fusenorm_type>(nb::cast<int>(tuple[0])),
                                     nb::cast<size_t>(tuple[1]), nb::cast<size_t>(tuple[2]))),
        rows_(written ? operands.Write(name, tuple[3]) : operands.Required(name, tuple[3])) {
    rows_.RequireRows(rows_.shape().first(rows_.shape().size() - 1), matrix_.inputs, matrix_.type);
    if (has_experts()) rows_.AsHeads().KeepAxesInOrder();
  }

  const Operand& rows() const { return rows_; }
  const fusenorm_matrix* get() const { return &matrix_; }
  // After Operands::Settle.
  const fusenorm_matrix* Settled() {
    matrix_ = fusenorm_matrix_of(rows_.input(), matrix_.outputs, matrix_.inputs);
    if (has_experts()) matrix_.stride = rows_.heads().head_stride;
    return &matrix_;
  }
  size_t expert_stride() const { return rows_.heads().stride; }

 private:
  bool has_experts() const { return rows_.shape().size() == 3; }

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

using Ids = nb::ndarray<const int32_t, nb::c_contig, nb::device::cpu>;

// `ids` is None, or else has the leading axes of the result.
void Product(nb::handle x_array, nb::handle weights_tuple, nb::handle bias_array,
             nb::handle gate_tuple, nb::handle gate_bias_array, nb::handle ids_array,
             int activation, nb::handle soft_cap, nb::handle limit, bool narrow, nb::handle out) {
  Operands operands;
  Operand& x = operands.Required("x", x_array);
  Matrix weights("weights", weights_tuple, operands);
  std::optional<Matrix> gate;
  if (!gate_tuple.is_none()) gate.emplace("gate", gate_tuple, operands);
  const Shape leading = x.shape().first(std::max<size_t>(x.shape().size(), 1) - 1);
  x.RequireRows(leading, weights.get()->inputs, BlocksOf(x, weights.get()->inputs));
  const Shape biases = weights.rows().shape().first(weights.rows().shape().size() - 1);
  const auto bias_of = [&](const char* name, nb::handle array) -> const Operand& {
    Operand& bias = operands.Read(name, array).RequireFloat().RequireShape(biases);
    return bias.is_open() ? bias.RowsBefore(biases.size() - 1) : bias;
  };
  const Operand& bias = bias_of("bias", bias_array);
  const Operand& gate_bias = bias_of("gate_bias", gate_bias_array);
  const Ids ids = ids_array.is_none() ? Ids() : nb::cast<Ids>(ids_array);
  const Shape results = ids.is_valid() ? Shape(ids.shape_ptr(), ids.ndim()) : leading;
  const Operand& y = operands.Write("out", out).RequireRows(results, weights.get()->outputs);

  fusenorm_product_args args = fusenorm_product_args_init(nullptr, Count(results));
  if (ids.is_valid() && args.rows != 0) {
    args.ids = ids.data();
    args.used = results.back();
    args.rows /= args.used;
    args.experts = biases[0];
    args.x_for_each_id = leading.size() == results.size() ? 1 : 0;
  }
  operands.Settle();
  args.weights = weights.Settled();
  args.activation = static_cast<fusenorm_function>(activation);
  args.soft_cap = ToFloat("soft_cap", soft_cap);
  args.limit = ToFloat("limit", limit);
  args.narrow = narrow ? 1 : 0;
  if (gate) args.gate = gate->Settled();
  if (args.ids != nullptr) args.expert_stride = weights.expert_stride();
  if (args.ids != nullptr && gate) args.gate_expert_stride = gate->expert_stride();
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
