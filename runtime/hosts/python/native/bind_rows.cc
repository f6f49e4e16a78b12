// The norms over rows: LayerNorm and RMSNorm with their options, their moments, and WeightNorm.

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"
#include "runtime/hosts/python/native/rows.h"

namespace fusenorm::python {
namespace {

// The options that are not plain fields of fusenorm_args.
struct Options {
  nb::handle bias;
  nb::handle x_bias = Py_None;
  nb::handle x_weight = Py_None;
  nb::handle scale = Py_None;
  nb::handle shift = Py_None;
  nb::handle gate = Py_None;
  nb::handle y_type = Py_None;
  nb::handle y_scales = Py_None;
  nb::handle mean = Py_None;
  nb::handle inv_std = Py_None;
  nb::handle moments = Py_None;
};

fusenorm_gate_position ToGatePosition(nb::handle value) {
  if (value.equal(nb::str("after"))) return FUSENORM_GATE_AFTER;
  if (value.equal(nb::str("before"))) return FUSENORM_GATE_BEFORE;
  RaiseValueError("gate_position is %s; it must be 'before' or 'after'", nb::repr(value).c_str());
}

void ReadOptions(const nb::dict& keywords, fusenorm_args& args, Options& options) {
  for (const auto& [key, value] : keywords) {
    const char* name = nb::borrow<nb::str>(key).c_str();
    const auto is = [name](std::string_view option) { return option == name; };
    // clang-format off
    if (is("round_normalized")) args.round_normalized = static_cast<bool>(nb::bool_(value));
    else if (is("unrounded_sum")) args.unrounded_sum = static_cast<bool>(nb::bool_(value));
    else if (is("weight_offset")) args.weight_offset = ToFloat(name, value);
    else if (is("x_scale")) args.x_scale = ToScale(name, value);
    else if (is("y_fixed_scale")) args.y_fixed_scale = ToFloat(name, value);
    else if (is("groups")) args.groups = ToSize(name, value);
    else if (is("weight_cols")) args.weight_cols = ToSize(name, value);
    else if (is("gate_position")) args.gate_position = ToGatePosition(value);
    else if (is("bias")) options.bias = value;
    else if (is("x_bias")) options.x_bias = value;
    else if (is("x_norm")) args.x_norm = static_cast<bool>(nb::bool_(value));
    else if (is("x_weight")) options.x_weight = value;
    else if (is("scale")) options.scale = value;
    else if (is("shift")) options.shift = value;
    else if (is("gate")) options.gate = value;
    else if (is("y_type")) options.y_type = value;
    else if (is("y_scales")) options.y_scales = value;
    else if (is("mean")) options.mean = value;
    else if (is("inv_std")) options.inv_std = value;
    else if (is("moments")) options.moments = value;
    else nb::raise_type_error("got an unexpected keyword argument '%s'", name);
    // clang-format on
  }
}

struct OutputType {
  const char* name;
  Element element;
  const char* dtype;
  size_t block_values;
  size_t block_bytes;  // 0 unless y is ggml's blocks, which are held as bytes.
  size_t alignment;
};

// In the order of fusenorm_type. _types.py allocates by the same figures.
constexpr std::array<OutputType, 6> kOutputTypes = {{
    {"f32", Element::kF32, "float32, as y_type is 'f32'", 1, 0, 1},
    {"f16", Element::kF16, "float16, as y_type is 'f16'", 1, 0, 1},
    {"bf16", Element::kBf16, "bfloat16, as y_type is 'bf16'", 1, 0, 1},
    {"i8", Element::kI8, "int8, as y_type is 'i8'", 1, 0, 1},
    {"q8_0", Element::kU8, "uint8, as y_type is 'q8_0'", 32, 34, 2},
    {"q8_k", Element::kU8, "uint8, as y_type is 'q8_k'", 256, 292, 4},
}};

fusenorm_type CheckOutput(Operand& y, nb::handle y_type, const Rows& in) {
  if (y_type.is_none()) {
    if (y.element() != Element::kI8) y.RequireFloat();
    y.RequireShape(in.x.shape()).RowsBefore(in.axis).AllowInPlace();
    return static_cast<fusenorm_type>(y.element());
  }
  const auto* type = std::ranges::find_if(
      kOutputTypes, [&](const OutputType& each) { return y_type.equal(nb::str(each.name)); });
  if (type == kOutputTypes.end()) {
    RaiseValueError("y_type is %s; it must be 'f32', 'f16', 'bf16', 'i8', 'q8_0' or 'q8_k'",
                    nb::repr(y_type).c_str());
  }
  std::vector<int64_t> shape(in.x.shape().begin(), in.x.shape().end());
  if (type->block_bytes != 0) {
    if (in.cols % type->block_values != 0) {
      RaiseValueError("y_type '%s' needs rows that are a multiple of %zu; x has shape %s",
                      type->name, type->block_values, Describe(shape).c_str());
    }
    shape.resize(in.axis);
    shape.push_back(static_cast<int64_t>(in.cols / type->block_values * type->block_bytes));
  }
  y.RequireElement(type->element, type->dtype).RequireShape(shape);
  y.RowsBefore(in.axis).AllowInPlace().AlignTo(type->alignment);
  return static_cast<fusenorm_type>(type - kOutputTypes.begin());
}

// Weight and bias span a row. With groups, their length may say that they span one group.
void CheckParameters(Operand& weight, Operand& bias, const Rows& in, fusenorm_args& args) {
  if (args.groups > 1) {
    if (in.cols % args.groups != 0) {
      RaiseValueError("groups is %zu, which does not divide a row of %zu", args.groups, in.cols);
    }
    const Operand& given = weight.is_open() ? weight : bias;
    if (args.weight_cols == 0 && Count(given.shape()) == in.cols / args.groups) {
      args.weight_cols = in.cols / args.groups;
    }
  }
  const auto shared = static_cast<int64_t>(args.weight_cols);
  const Shape shape = shared == 0 || args.weight_cols == in.cols ? in.row : Shape(&shared, 1);
  weight.RequireFloat().RequireShape(shape);
  bias.RequireFloat().RequireShape(shape);
}

// A row for each index of x's first axis. Axes of 1 may stand for the others, as in broadcasting.
const Operand& CheckPerSample(Operand& operand, const Rows& in, fusenorm_args& args) {
  if (!operand.is_open()) return operand;
  if (in.axis == 0) RaiseValueError("scale and shift need samples, and x is one row");
  std::vector<int64_t> shape(operand.shape().size() == in.x.shape().size() ? in.axis : 1, 1);
  shape[0] = in.x.shape()[0];
  const size_t axis = shape.size();
  shape.insert(shape.end(), in.row.begin(), in.row.end());
  args.sample_rows = Count(in.x.shape().subspan(1, in.axis - 1));
  return operand.RequireFloat().RequireShape(shape).RowsBefore(axis);
}

// Moments cross as bytes, since they are structs.
Operand& CheckMoments(Operand& moments, size_t count) {
  if (moments.is_open() && Count(moments.shape()) != count * sizeof(fusenorm_moments)) {
    RaiseValueError("moments has %zu states; it must have %zu",
                    Count(moments.shape()) / sizeof(fusenorm_moments), count);
  }
  moments.RequireElement(Element::kU8, "uint8").AlignTo(alignof(fusenorm_moments));
  return moments;
}

}  // namespace

// With `moments_out`, computes the moments and nothing else.
void Norm(int kind, nb::handle x, nb::handle residual_array, nb::handle weight_array,
          nb::handle bias_array, nb::handle out, nb::handle sum_out, nb::handle moments_out,
          nb::handle eps, nb::handle axis, const nb::dict& keywords) {
  Operands operands;
  const Rows in(operands, "x", x, ToInteger("axis", axis));
  fusenorm_args args =
      fusenorm_args_init(static_cast<fusenorm_kind>(kind), in.rows, in.cols, ToFloat("eps", eps));
  Options options{.bias = bias_array};
  ReadOptions(keywords, args, options);

  const Operand& residual = in.Like(operands.Read("residual", residual_array));
  Operand& gate = operands.Read("gate", options.gate);
  gate.RequireFloat().RequireShape(in.x.shape()).RowsBefore(in.axis);
  const Operand& x_bias =
      operands.Read("x_bias", options.x_bias).RequireFloat().RequireShape(in.row);
  const Operand& x_weight =
      operands.Read("x_weight", options.x_weight).RequireFloat().RequireShape(in.row);
  const Operand& scale = CheckPerSample(operands.Read("scale", options.scale), in, args);
  const Operand& shift = CheckPerSample(operands.Read("shift", options.shift), in, args);
  Operand& weight = operands.Read("weight", weight_array);
  Operand& bias = operands.Read("bias", options.bias);
  CheckParameters(weight, bias, in, args);

  Operand& y = operands.Write("out", out);
  const fusenorm_type y_type = CheckOutput(y, options.y_type, in);
  const Operand& sum = in.Like(operands.Write("sum_out", sum_out));
  // The kernel writes the sum before it reads the gate.
  if (gate.is_open() && !(sum.is_open() && gate.MayOverlap(sum))) gate.AllowInPlace();
  const size_t states = in.rows * std::max<size_t>(args.groups, 1);
  const auto floats = [&](const char* name, nb::handle array, size_t count) -> const Operand& {
    return operands.Write(name, array).RequireElement(Element::kF32, "float32").RequireCount(count);
  };
  const Operand& y_scales = floats("y_scales", options.y_scales, in.rows);
  const Operand& mean = floats("mean", options.mean, states);
  const Operand& inv_std = floats("inv_std", options.inv_std, states);
  const bool normalize = moments_out.is_none();
  const Operand& moments = CheckMoments(normalize ? operands.Read("moments", options.moments)
                                                  : operands.Write("moments", moments_out),
                                        states);

  operands.Settle();
  args.x = in.x.input();
  args.residual = residual.input();
  args.gate = gate.input();
  args.x_bias = x_bias.input();
  args.x_weight = x_weight.input();
  args.scale = scale.input();
  args.shift = shift.input();
  args.weight = weight.input();
  args.bias = bias.input();
  args.sum = sum.output();
  args.y = Output(y.data(), y_type, y.output().stride);
  args.y_scales = y_scales.floats();
  args.mean = mean.floats();
  args.inv_std = inv_std.floats();
  auto* states_data = reinterpret_cast<fusenorm_moments*>(moments.data());
  if (normalize) args.moments = states_data;
  operands.Run([&](fusenorm_pool* pool) {
    Check(normalize ? fusenorm_run(&args, pool)
                    : fusenorm_compute_moments(&args, states_data, pool));
  });
}

namespace {

void Merge(nb::handle into_array, nb::handle from_array) {
  Operands operands;
  Operand& into = operands.Write("moments", into_array);
  const size_t count = Count(into.shape()) / sizeof(fusenorm_moments);
  CheckMoments(into, count);
  const Operand& from = CheckMoments(operands.Required("moments", from_array), count);
  operands.Settle();
  operands.Run([&](fusenorm_pool*) {
    MergeMoments({reinterpret_cast<fusenorm_moments*>(into.data()), count},
                 {reinterpret_cast<const fusenorm_moments*>(from.data()), count});
  });
}

void NormalizeWeight(nb::handle v, nb::handle g_array, nb::handle out) {
  Operands operands;
  const Rows in(operands, "v", v, 1);
  const Operand& g = operands.Required("g", g_array).RequireFloat().RequireCount(in.rows);
  if (Count(g.shape()) > 1 && g.shape()[0] != in.x.shape()[0]) {
    RaiseValueError("g has shape %s; its %zu elements must lie along axis 0",
                    Describe(g.shape()).c_str(), in.rows);
  }
  const Operand& w = in.Like(operands.Write("out", out));
  operands.Settle();
  operands.Run([&](fusenorm_pool* pool) {
    WeightNorm(in.rows, in.cols, in.x.input(), g.input(), w.output(), pool);
  });
}

}  // namespace

void BindRows(nb::module_& module) {
  DefineUnchecked(module, "norm", Norm);
  DefineUnchecked(module, "merge_moments", Merge);
  DefineUnchecked(module, "weight_norm", NormalizeWeight);
}

}  // namespace fusenorm::python
