#include "runtime/ops/channel_checks.h"

#include "runtime/ops/operands.h"

namespace fusenorm {
namespace {

void CheckOptions(const fusenorm_channel_args& args) {
  if (args.kind != FUSENORM_GROUP_NORM && args.kind != FUSENORM_INSTANCE_NORM &&
      args.kind != FUSENORM_BATCH_NORM) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "kind is %d: it must be FUSENORM_GROUP_NORM, _INSTANCE_NORM or _BATCH_NORM", args.kind);
  }
  if (args.layout != FUSENORM_CHANNELS_FIRST && args.layout != FUSENORM_CHANNELS_LAST) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "layout is %d: it must be FUSENORM_CHANNELS_FIRST or FUSENORM_CHANNELS_LAST", args.layout);
  }
  CheckEps(args.eps);
  if (args.kind != FUSENORM_GROUP_NORM && args.groups != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "groups is %zu, but only GroupNorm takes it", args.groups);
  }
  if (args.kind == FUSENORM_GROUP_NORM && (args.groups == 0 || args.channels % args.groups != 0)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "groups is %zu, which does not divide channels, %zu",
         args.groups, args.channels);
  }
  const bool running = args.running_mean.data != nullptr;
  if (running != (args.running_variance.data != nullptr)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "running_mean and running_variance go together: %s is null",
         running ? "running_variance" : "running_mean");
  }
  if (running && args.kind != FUSENORM_BATCH_NORM) {
    Fail(FUSENORM_INVALID_ARGUMENT, "running_mean is given, but only BatchNorm takes it");
  }
  if (args.x.stride != 0 || args.y.stride != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "%s.stride is not 0: channel norms take dense tensors",
         args.x.stride != 0 ? "x" : "y");
  }
}

}  // namespace

bool ResolveChannelCall(simd::ChannelCall& call) {
  CheckOptions(call);
  if (call.batch == 0 || call.channels == 0 || call.spatial == 0) return false;
  RequireData("x", call.x.data);
  RequireData("y", call.y.data);
  const char* const product = "batch * channels * spatial";
  const size_t values =
      CheckedProduct(CheckedProduct(call.batch, call.channels, product), call.spatial, product);
  if (call.kind == FUSENORM_GROUP_NORM) call.set_channels = call.channels / call.groups;
  if (call.kind == FUSENORM_BATCH_NORM) call.set_samples = call.batch;
  // Without a spatial extent the two layouts are one, and this kernel has lanes to fill.
  if (call.spatial == 1 && call.set_channels == 1) call.layout = FUSENORM_CHANNELS_LAST;

  Operands operands;
  const Operands::Set x = operands.AddMatrix("x", call.x, 1, values);
  operands.AddVector("weight", call.weight, call.channels);
  operands.AddVector("bias", call.bias, call.channels);
  operands.AddVector("running_mean", call.running_mean, call.channels);
  operands.AddVector("running_variance", call.running_variance, call.channels);
  operands.AddOutput("y", call.y.data, FloatInfo("y", call.y.type), 1, values, call.y.stride, x);
  const size_t sets = call.batch / call.set_samples * (call.channels / call.set_channels);
  operands.AddOutputArray("mean", call.mean, sets);
  operands.AddOutputArray("variance", call.variance, sets);
  call.caches = &simd::CpuCaches();
  call.stream = operands.bytes() > call.caches->last && call.y.data != call.x.data;
  return true;
}

}  // namespace fusenorm
