#include "runtime/ops/norm_checks.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "runtime/ops/operands.h"

namespace fusenorm {
namespace {

using simd::NormCall;

void CheckOptions(const NormCall& call) {
  if (call.kind < FUSENORM_LAYER_NORM || call.kind > FUSENORM_L2_NORM) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "kind is %d: it must be FUSENORM_LAYER_NORM, FUSENORM_RMS_NORM or FUSENORM_L2_NORM",
         call.kind);
  }
  CheckEps(call.eps);
  RequireFinite("x_scale", call.x_scale);
  RequireFinite("weight_offset", call.weight_offset);
  if (call.gate_position != FUSENORM_GATE_AFTER && call.gate_position != FUSENORM_GATE_BEFORE) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "gate_position is %d: it must be FUSENORM_GATE_AFTER or FUSENORM_GATE_BEFORE",
         call.gate_position);
  }
}

void ResolveGroups(NormCall& call) {
  call.groups = std::max<size_t>(call.groups, 1);
  call.width = call.groups == 1 ? call.cols : call.cols / call.groups;
  if (call.width * call.groups != call.cols) {
    Fail(FUSENORM_INVALID_ARGUMENT, "groups is %zu, which does not divide cols, %zu", call.groups,
         call.cols);
  }
  if (call.weight_cols == 0) call.weight_cols = call.cols;
  if (call.weight_cols != call.cols && call.weight_cols != call.width) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "weight_cols is %zu: it must be cols, %zu, or one group's width, %zu", call.weight_cols,
         call.cols, call.width);
  }
}

// For x_norm, scale and shift, which a call seldom has.
[[gnu::noinline]] void AddWholeRowOptions(NormCall& call, Operands& operands) {
  if (call.x_norm == 0 && call.x_weight.data != nullptr) {
    Fail(FUSENORM_INVALID_ARGUMENT, "x_weight is given, but x_norm is 0");
  }
  if (call.groups != 1) {
    Fail(FUSENORM_INVALID_ARGUMENT, "groups is %zu: x_norm, scale and shift take whole rows",
         call.groups);
  }
  if (call.x_norm != 0 && (call.x_scale != 1 || call.x_bias.data != nullptr)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "x_norm is set, and so is x_scale or x_bias");
  }
  if (call.sample_rows == 0) call.sample_rows = call.rows;
  if (call.rows % call.sample_rows != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "sample_rows is %zu, which does not divide rows, %zu",
         call.sample_rows, call.rows);
  }
  operands.AddVector("x_weight", call.x_weight, call.cols);
  operands.AddMatrix("scale", call.scale, call.rows / call.sample_rows, call.cols);
  operands.AddMatrix("shift", call.shift, call.rows / call.sample_rows, call.cols);
}

// As fusenorm.h spells it, less "FUSENORM".
std::string Enumerator(const TypeInfo& info) {
  std::string name = std::string("_") + info.name;
  for (char& c : name) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return name;
}

constexpr bool IsOutput(fusenorm_type type) { return IsRowType(type) || type == FUSENORM_I8; }

[[noreturn, gnu::cold]] void FailOnOutputType(const NormCall& call) {
  if (IsOutput(call.y.type)) {
    const TypeInfo& info = InfoOf(call.y.type);
    Fail(FUSENORM_INVALID_ARGUMENT, "cols is %zu: y.type %s needs a multiple of its block of %zu",
         call.cols, Enumerator(info).c_str() + 1, info.values);
  }
  std::string known;
  for (const TypeInfo& info : kTypeTable) {
    if (!IsOutput(static_cast<fusenorm_type>(&info - kTypeTable.data()))) continue;
    known += (known.empty() ? "" : ", ") + Enumerator(info);
  }
  Fail(FUSENORM_INVALID_ARGUMENT, "y.type is %d: it must be one of FUSENORM%s", call.y.type,
       known.c_str());
}

const TypeInfo& OutputInfo(const NormCall& call) {
  if (!IsOutput(call.y.type)) FailOnOutputType(call);
  const TypeInfo& info = InfoOf(call.y.type);
  if (info.values != 1 && call.cols % info.values != 0) FailOnOutputType(call);
  return info;
}

void CheckInt8Scale(const NormCall& call) {
  const bool fixed = call.y_fixed_scale != 0;
  const bool per_token = call.y_scales != nullptr;
  if (call.y.type != FUSENORM_I8) {
    if (!fixed && !per_token) return;
    Fail(FUSENORM_INVALID_ARGUMENT, "%s is set, but y.type is not FUSENORM_I8",
         fixed ? "y_fixed_scale" : "y_scales");
  }
  if (!(call.y_fixed_scale >= 0) || std::isinf(call.y_fixed_scale)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "y_fixed_scale is %g: it must be finite and positive, or 0",
         call.y_fixed_scale);
  }
  if (fixed == per_token) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "y.type FUSENORM_I8 needs exactly one of y_scales and y_fixed_scale, and has %s",
         fixed ? "both" : "neither");
  }
}

void CheckGivenMoments(const NormCall& call) {
  for (size_t i = 0; i < call.rows * call.groups; ++i) {
    const fusenorm_moments& moments = call.moments[i];
    if (moments.count < call.width || moments.m2 < 0) {
      Fail(FUSENORM_INVALID_ARGUMENT,
           "moments[%zu] has count %zu and m2 %g: it must cover at least these %zu columns, with "
           "an m2 that is not negative",
           i, static_cast<size_t>(moments.count), moments.m2, call.width);
    }
  }
}

}  // namespace

bool ResolveNormCall(NormCall& call) {
  CheckOptions(call);
  if (call.x_scale == 0) call.x_scale = 1;
  ResolveGroups(call);
  const size_t rows = call.rows;
  const size_t cols = call.cols;
  if (rows == 0 || cols == 0) return false;
  RequireData("x", call.x.data);

  Operands operands;
  Operands::Set addends = operands.AddMatrix("x", call.x, rows, cols);
  addends |= operands.AddMatrix("residual", call.residual, rows, cols);
  const Operands::Set gate = operands.AddMatrix("gate", call.gate, rows, cols);
  operands.AddVector("x_bias", call.x_bias, cols);
  if (call.takes_whole_rows() || call.x_weight.data != nullptr) AddWholeRowOptions(call, operands);
  const size_t statistics = rows * call.groups;  // No more than x has elements.
  if (call.moments_out != nullptr) {
    if (call.sum.data != nullptr) FloatInfo("sum", call.sum.type);
    operands.AddOutputArray("moments", call.moments_out, statistics);
  } else {
    RequireData("y", call.y.data);
    operands.AddVector("weight", call.weight, call.weight_cols);
    operands.AddVector("bias", call.bias, call.weight_cols);
    operands.AddInputArray("moments", call.moments, statistics);
    if (call.sum.data != nullptr) {
      operands.AddOutput("sum", call.sum.data, FloatInfo("sum", call.sum.type), rows, cols,
                         call.sum.stride, addends);
    }
    operands.AddOutput("y", call.y.data, OutputInfo(call), rows, cols, call.y.stride,
                       addends | gate);
    CheckInt8Scale(call);
    operands.AddOutputArray("y_scales", call.y_scales, rows);
    operands.AddOutputArray("mean", call.mean, statistics);
    operands.AddOutputArray("inv_std", call.inv_std, statistics);
    if (call.moments != nullptr) CheckGivenMoments(call);
  }
  call.caches = &simd::CpuCaches();
  call.stream = operands.bytes() > call.caches->last;
  return true;
}

}  // namespace fusenorm
