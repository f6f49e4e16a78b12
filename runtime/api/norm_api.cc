// C entry points for the norms.

#include "runtime/api/guard.h"
#include "runtime/ops/channel_norm.h"
#include "runtime/ops/norm.h"

using fusenorm::Guard;
using fusenorm::ReadSized;

fusenorm_status fusenorm_run(const fusenorm_args* args, fusenorm_pool* pool) {
  return Guard([&] {
    if (args != nullptr && args->size == sizeof(*args)) return fusenorm::RunNorm(*args, pool);
    fusenorm::RunNorm(ReadSized(args, "args"), pool);
  });
}

fusenorm_status fusenorm_run_shard(const fusenorm_args* args, size_t index, size_t count) {
  return Guard([&] { fusenorm::RunNormShard(ReadSized(args, "args"), index, count); });
}

fusenorm_status fusenorm_compute_moments(const fusenorm_args* args, fusenorm_moments* moments,
                                         fusenorm_pool* pool) {
  return Guard([&] { fusenorm::ComputeNormMoments(ReadSized(args, "args"), moments, pool); });
}

fusenorm_status fusenorm_merge_moments(fusenorm_moments* into, const fusenorm_moments* from,
                                       size_t count) {
  return Guard([&] { fusenorm::MergeNormMoments(into, from, count); });
}

fusenorm_status fusenorm_run_channels(const fusenorm_channel_args* args, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunChannelNorm(ReadSized(args, "args"), pool); });
}

fusenorm_status fusenorm_weight_norm(size_t rows, size_t cols, fusenorm_input v, fusenorm_input g,
                                     fusenorm_output w, fusenorm_pool* pool) {
  return Guard([&] { fusenorm::RunWeightNorm(rows, cols, v, g, w, pool); });
}
