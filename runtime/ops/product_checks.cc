#include "runtime/ops/product_checks.h"

#include <cmath>

#include "runtime/ops/packing.h"
#include "runtime/parallel/float_mode.h"
#include "runtime/parallel/workspace.h"
#include "simd/product/blocking.h"

namespace fusenorm {
namespace {

using simd::ProductCall;

void CheckActivation(const fusenorm_product_args& args) {
  const fusenorm_function activation = args.activation;
  if (activation != FUSENORM_APPLY_NOTHING &&
      (activation < FUSENORM_APPLY_GELU || activation > FUSENORM_APPLY_CLAMPED_SWIGLU)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "activation is %d: it must be one of FUSENORM_APPLY_*",
         activation);
  }
  const auto check = [](const char* name, float value, bool wanted, const char* needs) {
    if (wanted ? std::isnormal(value) && value > 0 : value == 0) return;
    Fail(FUSENORM_INVALID_ARGUMENT, "%s is %g: %s", name, value,
         wanted ? "it must be positive and finite" : needs);
  };
  const bool clamped = activation == FUSENORM_APPLY_CLAMPED_SWIGLU;
  check("soft_cap", args.soft_cap, activation == FUSENORM_APPLY_SOFT_CAP,
        "it needs FUSENORM_APPLY_SOFT_CAP");
  check("limit", args.limit, clamped, "it needs FUSENORM_APPLY_CLAMPED_SWIGLU");
  if (clamped && args.gate == nullptr)
    Fail(FUSENORM_INVALID_ARGUMENT, "gate is null: the clamped SwiGLU needs one");
}

simd::Matrix ResolveGate(const fusenorm_product_args& args, const simd::Matrix& weights,
                         Operands& operands) {
  if (args.gate == nullptr) {
    if (args.gate_bias.data == nullptr) return {};
    Fail(FUSENORM_INVALID_ARGUMENT, "gate_bias is given, but gate is null");
  }
  const simd::Matrix gate = ResolveMatrix("gate", *args.gate, operands, /*floats_as_bytes=*/true);
  if (gate.type != weights.type || gate.outputs != weights.outputs ||
      gate.inputs != weights.inputs) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "gate is [%zu, %zu] of %s: it must be as weights, [%zu, %zu] of %s", gate.outputs,
         gate.inputs, InfoOf(gate.type).name, weights.outputs, weights.inputs,
         InfoOf(weights.type).name);
  }
  return gate;
}

// All the experts' matrices join the operands. Returns the stride between them.
size_t AddExperts(const char* name, const char* stride_name, const simd::Matrix& first,
                  size_t given_bytes, size_t experts, size_t stride, Operands& operands) {
  const size_t each = (first.outputs - 1) * first.stride + first.row_bytes(),
               alignment = InfoOf(first.type).alignment;
  if (stride == 0) stride = first.outputs * first.stride;
  if (stride < each || stride % alignment != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s is %zu: it must be a multiple of %zu, and at least a matrix's %zu bytes", stride_name,
         stride, alignment, each);
  }
  operands.AddInput(name, first.data, InfoOf(FUSENORM_I8), experts, each, stride);
  if (const size_t all = (experts - 1) * stride + each; given_bytes != 0 && given_bytes < all) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.bytes is %zu: %zu experts need %zu", name, given_bytes,
         experts, all);
  }
  return stride;
}

std::optional<Routing> ResolveRouting(const fusenorm_product_args& args, const ProductCall& call,
                                      Operands& operands) {
  if (args.ids == nullptr) {
    if ((args.ids_stride | args.used | args.experts | args.expert_stride |
         args.gate_expert_stride) == 0 &&
        args.x_for_each_id == 0 && args.allows_no_expert == 0)
      return std::nullopt;
    Fail(FUSENORM_INVALID_ARGUMENT, "ids is null, but other fields of a mixture are set");
  }
  if (args.experts == 0 || args.experts > FUSENORM_MOST_EXPERTS) {
    Fail(FUSENORM_INVALID_ARGUMENT, "experts is %zu: it must be from 1 to %d", args.experts,
         FUSENORM_MOST_EXPERTS);
  }
  if (args.used == 0 || args.used > INT32_MAX / args.rows) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "used is %zu: it must be at least 1, and rows * used under 2^31", args.used);
  }
  Routing routing{args.ids,
                  args.ids_stride,
                  args.rows,
                  args.used,
                  args.experts,
                  0,
                  0,
                  args.x_for_each_id != 0,
                  args.allows_no_expert != 0};
  routing.stride = AddExperts("weights", "expert_stride", call.weights, args.weights->bytes,
                              args.experts, args.expert_stride, operands);
  if (call.gated) {
    routing.gate_stride = AddExperts("gate", "gate_expert_stride", call.gate, args.gate->bytes,
                                     args.experts, args.gate_expert_stride, operands);
  }
  operands.AddInput("ids", args.ids, kInfoOf<int32_t>, args.rows, args.used, routing.ids_stride);
  routing.ForEachId([&](uint32_t row, int32_t id) {
    if (static_cast<uint32_t>(id) < args.experts || (id == -1 && routing.allows_no_expert)) return;
    Fail(FUSENORM_INVALID_ARGUMENT, "ids[%zu, %zu] is %d: it must be from 0 to %zu",
         row / args.used, row % args.used, id, args.experts - 1);
  });
  return routing;
}

ProductCall OutlineWith(const fusenorm_product_args& args, const simd::Matrix& weights) {
  return {.kernel = &simd::KernelFor(weights.type, args.x.type, args.narrow != 0),
          .weights = weights,
          .gate = {},
          .gated = args.gate != nullptr,
          .bias = args.bias,
          .gate_bias = args.gate_bias,
          .activation = args.activation,
          .cap = args.activation == FUSENORM_APPLY_CLAMPED_SWIGLU ? args.limit : args.soft_cap,
          .rows = args.rows,
          .x = args.x,
          .y = args.y};
}

void AddWorkspace(const fusenorm_product_args& args, const ProductCall& call, size_t threads,
                  Operands& operands) {
  const size_t needed = Workspace::BytesFor(simd::UsefulWorkspaceBytes(call), threads);
  if (args.workspace_bytes < needed) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "workspace_bytes is %zu: this call needs %zu on %zu threads, or a null workspace",
         args.workspace_bytes, needed, threads);
  }
  if (needed != 0)
    operands.AddOutputArray("workspace", static_cast<std::byte*>(args.workspace), needed);
}

}  // namespace

ProductCall Outline(const fusenorm_product_args& args) {
  return OutlineWith(args, ResolveShape("weights", *args.weights));
}

// The checks need the default mode too: a NaN must not trap.
CheckedCall Resolve(const fusenorm_product_args& args, size_t threads) {
  const DefaultFloatMode mode;
  Operands operands;
  const simd::Matrix weights =
      ResolveMatrix("weights", *args.weights, operands, /*floats_as_bytes=*/true);
  CheckActivation(args);
  CheckedCall checked{OutlineWith(args, weights), std::nullopt};
  auto& [call, routing] = checked;
  call.gate = ResolveGate(args, weights, operands);
  if (call.rows == 0) return checked;
  RequireData("x", call.x.data);
  RequireData("y", call.y.data);
  if (call.x.type == FUSENORM_Q8_K && call.kernel->input_type == FUSENORM_Q8_0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "x.type is q8_k: weights of %s need q8_0 or a float type",
         InfoOf(weights.type).name);
  }
  routing = ResolveRouting(args, call, operands);
  if (!routing) call.bias.stride = call.gate_bias.stride = 0;
  const size_t biases = routing ? args.experts : 1,
               y_rows = routing ? call.rows * args.used : call.rows;
  operands.AddMatrix("bias", call.bias, biases, weights.outputs);
  operands.AddMatrix("gate_bias", call.gate_bias, biases, weights.outputs);
  operands.AddInput("x", call.x.data, RowInfo("x", call.x.type, "weights.inputs", weights.inputs),
                    args.x_for_each_id != 0 ? y_rows : call.rows, weights.inputs, call.x.stride);
  operands.AddOutput("y", call.y.data,
                     FloatOrQ8Info("y", call.y.type, "weights.outputs", weights.outputs), y_rows,
                     weights.outputs, call.y.stride, 0);
  if (args.workspace != nullptr) AddWorkspace(args, call, threads, operands);
  return checked;
}

}  // namespace fusenorm
