// Splits work into shards and runs them on a pool, each in the default floating-point mode.

#ifndef FUSENORM_RUNTIME_PARALLEL_SHARD_H_
#define FUSENORM_RUNTIME_PARALLEL_SHARD_H_

#include <algorithm>
#include <cstddef>

#include "runtime/parallel/float_mode.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

struct Range {
  size_t begin;
  size_t end;
};

// Share `index` of `count` near-equal, consecutive shares of [0, units).
inline Range ShardOf(size_t units, size_t index, size_t count) {
  const size_t each = units / count;
  const size_t extra = units % count;
  const size_t begin = index * each + std::min(index, extra);
  return {begin, begin + each + (index < extra ? 1 : 0)};
}

// How many shards suit `units` indivisible pieces that together take one thread about `nanos`.
inline size_t ShardCount(const Pool* pool, size_t units, size_t nanos) {
  if (pool == nullptr || pool->threads == 1 || nanos < 2 * pool->min_shard_nanos) return 1;
  const size_t threads = std::min(pool->threads, nanos / pool->min_shard_nanos);
  // A long call gives each thread several shards, so that others can relieve a late or slow one.
  constexpr size_t kLongShardNanos = 25'000;
  const size_t per_thread = std::clamp<size_t>(nanos / threads / kLongShardNanos, 1, 8);
  return std::min(units, threads * per_thread);
}

// Calls body(index) for each index in [0, count). The body must not throw.
template <class Body>
void ForEachShard(Pool* pool, size_t count, size_t nanos, Body body) {
  const fusenorm_task task = [](void* context, size_t index) noexcept {
    const DefaultFloatMode mode;
    (*static_cast<Body*>(context))(index);
  };
  if (pool != nullptr && count > 1) return pool->Run({count, task, &body, nanos});
  for (size_t index = 0; index < count; ++index) task(&body, index);
}

// Calls body(range) for ranges that cover [0, units) once. The body must not throw.
template <class Body>
void ForEachRange(Pool* pool, size_t units, size_t nanos, Body body) {
  if (units == 0) return;
  const size_t count = ShardCount(pool, units, nanos);
  if (count == 1) {
    const DefaultFloatMode mode;
    return body(Range{0, units});
  }
  ForEachShard(pool, count, nanos, [=](size_t index) { body(ShardOf(units, index, count)); });
}

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_SHARD_H_
