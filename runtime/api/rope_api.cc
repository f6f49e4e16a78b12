// C entry points for the rotary embedding, and the exported copy of its init function.

#define FUSENORM_ROPE_INIT FUSENORM_API
#include "fusenorm/rope.h"
#include "runtime/api/guard.h"
#include "runtime/ops/rope.h"

using fusenorm::Guard;
using fusenorm::ReadSized;

fusenorm_status fusenorm_run_rope(const fusenorm_rope_args* args, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunRope(ReadSized(args, "args"), pool); });
}

fusenorm_status fusenorm_run_rope_shard(const fusenorm_rope_args* args, size_t index,
                                        size_t count) {
  return Guard([&] { fusenorm::RunRopeShard(ReadSized(args, "args"), index, count); });
}
