// C entry points for attention, and the exported copy of its init function.

#define FUSENORM_ATTENTION_INIT FUSENORM_API
#include "fusenorm/attention.h"
#include "runtime/api/guard.h"
#include "runtime/ops/attention.h"

using fusenorm::Guard;
using fusenorm::ReadSized;

fusenorm_status fusenorm_attention_scratch_bytes(const fusenorm_attention_args* args,
                                                 size_t* bytes) {
  return Guard([&] {
    fusenorm::RequireNonNull(bytes, "bytes");
    *bytes = fusenorm::AttentionScratchBytes(ReadSized(args, "args"));
  });
}

fusenorm_status fusenorm_attention_workspace_bytes(const fusenorm_attention_args* args,
                                                   size_t threads, size_t* bytes) {
  return Guard([&] {
    fusenorm::RequireNonNull(bytes, "bytes");
    *bytes = fusenorm::AttentionWorkspaceBytes(ReadSized(args, "args"), threads);
  });
}

fusenorm_status fusenorm_run_attention(const fusenorm_attention_args* args, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunAttention(ReadSized(args, "args"), pool); });
}

fusenorm_status fusenorm_run_attention_shard(const fusenorm_attention_args* args, size_t index,
                                             size_t count) {
  return Guard([&] { fusenorm::RunAttentionShard(ReadSized(args, "args"), index, count); });
}

fusenorm_status fusenorm_finish_attention_shard(const fusenorm_attention_args* args, size_t index,
                                                size_t count) {
  return Guard([&] { fusenorm::FinishAttentionShard(ReadSized(args, "args"), index, count); });
}
