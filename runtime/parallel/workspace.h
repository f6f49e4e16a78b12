// A caller's memory, as a part for each of the tasks that run at one time.

#ifndef FUSENORM_RUNTIME_PARALLEL_WORKSPACE_H_
#define FUSENORM_RUNTIME_PARALLEL_WORKSPACE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <thread>

#include "simd/base/failure.h"
#include "simd/base/rounding.h"

namespace fusenorm {

class Workspace {
 public:
  // For parts of whole cache lines. It may start anywhere, and each part has a line for its flag.
  static size_t BytesFor(size_t part_bytes, size_t threads) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(part_bytes + 2 * kCacheLineBytes, threads, &bytes)) {
      Fail(FUSENORM_INVALID_ARGUMENT, "the workspace's size overflows: threads is %zu", threads);
    }
    return part_bytes == 0 ? 0 : bytes;
  }

  // `memory` is null, or has BytesFor.
  Workspace(void* memory, size_t part_bytes, size_t threads)
      : start_(RoundUp(reinterpret_cast<uintptr_t>(memory), kCacheLineBytes)),
        part_bytes_(part_bytes),
        parts_(memory == nullptr || part_bytes == 0 ? 0 : threads) {
    for (size_t part = 0; part < parts_; ++part) new (At(part)) std::atomic<bool>(false);
  }

  // Calls use(part), with part `preferred` if that is free, so that it stays in one core's cache.
  // The part is empty if none is, as on a host's pool that has more threads than it said.
  template <class Use>
  void Lend(size_t preferred, const Use& use) {
    for (size_t i = 0; i < parts_; ++i) {
      std::byte* part = At((preferred + i) % parts_);
      auto& taken = *std::launder(reinterpret_cast<std::atomic<bool>*>(part));
      if (taken.exchange(true, std::memory_order_acquire)) continue;
      use(std::span(part + kCacheLineBytes, part_bytes_));
      return taken.store(false, std::memory_order_release);
    }
    use(std::span<std::byte>());
  }

  // For a task that cannot do without: it waits for a part, if there are any. Otherwise it gets
  // null.
  template <class Use>
  void Await(size_t preferred, const Use& use) {
    bool done = false;
    while (!done) {
      Lend(preferred, [&](std::span<std::byte> part) {
        done = !part.empty() || parts_ == 0;
        done ? use(part.data()) : std::this_thread::yield();
      });
    }
  }

 private:
  std::byte* At(size_t part) const {
    return reinterpret_cast<std::byte*>(start_ + part * (kCacheLineBytes + part_bytes_));
  }

  uintptr_t start_;
  size_t part_bytes_;
  size_t parts_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_WORKSPACE_H_
