#include "runtime/system/pages.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include <cstdint>

#include "simd/base/failure.h"

namespace fusenorm {
namespace {

// Each gives null if there is too little.
#if defined(_WIN32)
// Windows counts even unused pages against its limit.
void* Map(size_t bytes, bool /*mostly_unused*/) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}
void Unmap(void* start, size_t /*bytes*/) { VirtualFree(start, 0, MEM_RELEASE); }
#else
void* Map(size_t bytes, bool mostly_unused) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (mostly_unused ? MAP_NORESERVE : 0);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}
void Unmap(void* start, size_t bytes) { munmap(start, bytes); }
#endif

}  // namespace

Pages::Pages(size_t bytes, Size size, const char* purpose) : bytes_(bytes) {
  if (bytes == 0) return;
  constexpr size_t kHugePageBytes = 2 << 20;
  const size_t alignment = size == kHuge && bytes >= kHugePageBytes ? kHugePageBytes : 1;
  const size_t mapped = bytes + alignment - 1;
  void* base = Map(mapped, size == kSmall);
  if (base == nullptr) {
    Fail(FUSENORM_OUT_OF_MEMORY, "out of memory: %zu bytes are needed for %s", bytes, purpose);
  }
  mapping_.reset(base, [mapped](void* start) { Unmap(start, mapped); });
  const auto address = reinterpret_cast<uintptr_t>(base);
  data_ = static_cast<std::byte*>(base) + (RoundUp(address, alignment) - address);
#ifdef MADV_HUGEPAGE
  if (alignment > 1) madvise(data_, bytes, MADV_HUGEPAGE);  // Only a hint.
#endif
}

}  // namespace fusenorm
