// C entry points for a prepared norm.

#include <new>
#include <type_traits>

#include "runtime/api/guard.h"
#include "runtime/ops/prepared_norm.h"

namespace {

using fusenorm::Guard;
using fusenorm::LoneCall;
using fusenorm::PreparedNorm;
using fusenorm::RequireNonNull;

static_assert(sizeof(PreparedNorm) <= sizeof(fusenorm_prepared));
static_assert(alignof(fusenorm_prepared) % alignof(PreparedNorm) == 0);
static_assert(std::is_trivially_copyable_v<PreparedNorm>);

const PreparedNorm& Within(const fusenorm_prepared* prepared) {
  return *std::launder(reinterpret_cast<const PreparedNorm*>(prepared));
}

[[gnu::noinline]] fusenorm_status RunInFull(const fusenorm_prepared* prepared, const void* x,
                                            const void* residual, void* sum, void* y,
                                            fusenorm_pool* pool) {
  return Guard([&] {
    RequireNonNull(prepared, "prepared");
    Within(prepared).Run({x, residual, sum, y}, pool);
  });
}

}  // namespace

fusenorm_status fusenorm_prepare(const fusenorm_args* args, fusenorm_prepared* prepared) {
  return Guard([&] {
    RequireNonNull(prepared, "prepared");
    const PreparedNorm norm(fusenorm::ReadSized(args, "args"));
    std::memcpy(prepared, &norm, sizeof(norm));
  });
}

fusenorm_status fusenorm_run_prepared(const fusenorm_prepared* prepared, const void* x,
                                      const void* residual, void* sum, void* y,
                                      fusenorm_pool* pool) {
  const LoneCall* lone =
      prepared == nullptr ? nullptr : Within(prepared).LoneCallFor({x, residual, sum, y});
  return lone != nullptr ? lone->Run({x, residual, sum, y})
                         : RunInFull(prepared, x, residual, sum, y, pool);
}

fusenorm_status fusenorm_run_prepared_shard(const fusenorm_prepared* prepared, const void* x,
                                            const void* residual, void* sum, void* y, size_t index,
                                            size_t count) {
  return Guard([&] {
    RequireNonNull(prepared, "prepared");
    Within(prepared).RunShard({x, residual, sum, y}, index, count);
  });
}
