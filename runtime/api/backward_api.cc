// C entry points for the backward pass, and the exported copy of its init function.

#define FUSENORM_BACKWARD_INIT FUSENORM_API
#include "fusenorm/backward.h"
#include "runtime/api/guard.h"
#include "runtime/ops/backward.h"

using fusenorm::Guard;
using fusenorm::ReadSized;

fusenorm_status fusenorm_run_backward(const fusenorm_backward_args* args, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunBackward(ReadSized(args, "args"), pool); });
}

fusenorm_status fusenorm_run_backward_shard(const fusenorm_backward_args* args, size_t index,
                                            size_t count) {
  return Guard([&] { fusenorm::RunBackwardShard(ReadSized(args, "args"), index, count); });
}

fusenorm_status fusenorm_finish_backward_shard(const fusenorm_backward_args* args, size_t index,
                                               size_t count) {
  return Guard([&] { fusenorm::FinishBackwardShard(ReadSized(args, "args"), index, count); });
}

fusenorm_status fusenorm_backward_scratch_bytes(const fusenorm_backward_args* args, size_t* bytes) {
  return Guard([&] {
    fusenorm::RequireNonNull(bytes, "bytes");
    *bytes = fusenorm::BackwardScratchBytes(ReadSized(args, "args"));
  });
}
