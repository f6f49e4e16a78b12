// Splits work into shards and runs them on a pool, each in the default floating-point mode.

#ifndef FUSENORM_RUNTIME_PARALLEL_SHARD_H_
#define FUSENORM_RUNTIME_PARALLEL_SHARD_H_

#include <algorithm>
#include <cstddef>

#include "runtime/parallel/float_mode.h"
#include "runtime/parallel/pool.h"
#include "simd/base/rounding.h"

namespace fusenorm {

// Share `index` of `count` near-equal, consecutive shares of [0, units).
inline Range ShardOf(size_t units, size_t index, size_t count) {
  const size_t each = units / count;
  const size_t extra = units % count;
  const size_t begin = index * each + std::min(index, extra);
  return {begin, begin + each + (index < extra ? 1 : 0)};
}

// How many threads are worth using for work that takes one about `nanos`.
inline size_t ThreadsFor(const Pool* pool, size_t nanos) {
  if (pool == nullptr || pool->threads == 1 || nanos < 2 * pool->min_shard_nanos) return 1;
  return std::min(pool->threads, nanos / pool->min_shard_nanos);
}

// How many shards suit `units` indivisible pieces that together take one thread about `nanos`.
inline size_t ShardCount(const Pool* pool, size_t units, size_t nanos) {
  const size_t threads = ThreadsFor(pool, nanos);
  if (threads == 1) return 1;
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

// Calls body(row, range) for each row that a range of [0, rows * units) meets, with its part of it.
template <class Body>
void ForEachRowOf(Range range, size_t units, const Body& body) {
  if (range.size() == 0) return;
  for (size_t row = range.begin / units; row * units < range.end; ++row) {
    const size_t start = row * units;
    body(row, Range{std::max(range.begin, start) - start, std::min(range.end - start, units)});
  }
}

// ForEachRange over rows of `units` each, so that a few long rows still use every thread.
template <class Body>
void ForEachRowPart(Pool* pool, size_t rows, size_t units, size_t nanos, const Body& body) {
  ForEachRange(pool, rows * units, nanos, [&](Range range) { ForEachRowOf(range, units, body); });
}

// The same over rows of `cols`, cut between cache lines of float32.
template <class Body>
void ForEachColumnPart(Pool* pool, size_t rows, size_t cols, size_t nanos, const Body& body) {
  constexpr size_t kLine = 16;
  ForEachRowPart(pool, rows, DivCeil(cols, kLine), nanos, [&](size_t row, Range lines) {
    body(row, Range{lines.begin * kLine, std::min(lines.end * kLine, cols)});
  });
}

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_SHARD_H_
