// The norms over channels: GroupNorm, InstanceNorm and BatchNorm.

#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

// One statistic for each of these.
size_t CountStatistics(const fusenorm_channel_args& args) {
  if (args.kind == FUSENORM_BATCH_NORM) return args.channels;
  return args.batch * (args.kind == FUSENORM_GROUP_NORM ? args.groups : args.channels);
}

void NormalizeChannels(int kind, nb::handle x_array, nb::handle num_groups, nb::handle mean_array,
                       nb::handle var_array, nb::handle weight_array, nb::handle bias_array,
                       nb::handle eps, nb::handle silu, nb::handle out, nb::handle mean_out,
                       nb::handle variance_out) {
  Operands operands;
  Operand& x = operands.Required("x", x_array).RequireFloat().AllowInPlace();
  const Shape shape = x.shape();
  if (shape.size() < 2) {
    RaiseValueError("x has shape %s; it must be (batch, channels, ...)", Describe(shape).c_str());
  }
  fusenorm_channel_args args =
      fusenorm_channel_args_init(static_cast<fusenorm_channel_kind>(kind), shape[0], shape[1],
                                 Count(shape.subspan(2)), ToFloat("eps", eps));
  args.silu = static_cast<bool>(nb::bool_(silu));
  if (args.kind == FUSENORM_GROUP_NORM) {
    args.groups = ToSize("num_groups", num_groups);
    if (args.groups == 0 || args.channels % args.groups != 0) {
      RaiseValueError("num_groups is %zu, which does not divide the %zu channels of x", args.groups,
                      args.channels);
    }
  }
  if (mean_array.is_none() != var_array.is_none()) {
    RaiseValueError("mean and var must both be given, or both be None for the batch's own");
  }

  const auto per_channel = [&](const char* name, nb::handle array) -> const Operand& {
    return operands.Read(name, array).RequireFloat().RequireShape(shape.subspan(1, 1));
  };
  const Operand& running_mean = per_channel("mean", mean_array);
  const Operand& running_variance = per_channel("var", var_array);
  const Operand& weight = per_channel("weight", weight_array);
  const Operand& bias = per_channel("bias", bias_array);
  const auto statistic = [&](nb::handle array) -> const Operand& {
    Operand& operand = operands.Write("a statistic", array);
    return operand.RequireElement(Element::kF32, "float32").RequireCount(CountStatistics(args));
  };
  const Operand& mean = statistic(mean_out);
  const Operand& variance = statistic(variance_out);
  Operand& y = operands.Write("out", out).RequireFloat().RequireShape(shape).AllowInPlace();
  if (x.IsChannelsLast() && y.IsChannelsLast()) {
    args.layout = FUSENORM_CHANNELS_LAST;
    x.KeepChannelsLast();
    y.KeepChannelsLast();
  }

  operands.Settle();
  args.x = x.input();
  args.running_mean = running_mean.input();
  args.running_variance = running_variance.input();
  args.weight = weight.input();
  args.bias = bias.input();
  args.y = y.output();
  args.mean = mean.floats();
  args.variance = variance.floats();
  operands.Run([&](fusenorm_pool* pool) { Run(args, pool); });
}

bool IsChannelsLast(nb::handle x) {
  ArrayView view;
  view.Open("x", x);
  return view.IsChannelsLast();
}

}  // namespace

void BindChannels(nb::module_& module) {
  DefineUnchecked(module, "channel_norm", NormalizeChannels);
  DefineUnchecked(module, "is_channels_last", IsChannelsLast);
}

}  // namespace fusenorm::python
