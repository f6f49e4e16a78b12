#include "runtime/executor/graph/pages.h"

#include <sys/mman.h>

#include <cstdint>

#include "simd/base/failure.h"

namespace fusenorm {

Pages::Pages(size_t bytes, Size size, const char* purpose) : bytes_(bytes) {
  if (bytes == 0) return;
  constexpr size_t kHugePageBytes = 2 << 20;
  const size_t alignment = size == kHuge && bytes >= kHugePageBytes ? kHugePageBytes : 1;
  const size_t mapped = bytes + alignment - 1;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (size == kSmall ? MAP_NORESERVE : 0);
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (base == MAP_FAILED) {
    Fail(FUSENORM_OUT_OF_MEMORY, "out of memory: %zu bytes are needed for %s", bytes, purpose);
  }
  mapping_.reset(base, [mapped](void* start) { munmap(start, mapped); });
  const auto address = reinterpret_cast<uintptr_t>(base);
  data_ = static_cast<std::byte*>(base) + (RoundUp(address, alignment) - address);
#ifdef MADV_HUGEPAGE
  if (alignment > 1) madvise(data_, bytes, MADV_HUGEPAGE);  // Only a hint.
#endif
}

}  // namespace fusenorm
