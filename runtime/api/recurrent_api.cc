// C entry points for the recurrent layers, and the exported copies of their init functions.

#define FUSENORM_RECURRENT_INIT FUSENORM_API
#include "fusenorm/recurrent.h"
#include "runtime/api/guard.h"
#include "runtime/ops/recurrent.h"

using fusenorm::Guard;
using fusenorm::ReadSized;

fusenorm_status fusenorm_run_convolution(const fusenorm_convolution_args* args,
                                         fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunRecurrent(ReadSized(args, "args"), pool); });
}

fusenorm_status fusenorm_run_convolution_shard(const fusenorm_convolution_args* args, size_t index,
                                               size_t count) {
  return Guard([&] { fusenorm::RunRecurrentShard(ReadSized(args, "args"), index, count); });
}

fusenorm_status fusenorm_run_delta_net(const fusenorm_delta_net_args* args, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunRecurrent(ReadSized(args, "args"), pool); });
}

fusenorm_status fusenorm_run_delta_net_shard(const fusenorm_delta_net_args* args, size_t index,
                                             size_t count) {
  return Guard([&] { fusenorm::RunRecurrentShard(ReadSized(args, "args"), index, count); });
}
