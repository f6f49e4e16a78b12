#include "simd/dispatch/caches.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstdio>

namespace fusenorm::simd {
namespace {

// Each of these gives the bytes of the data cache at a level from 1 to 3, or 0.
#if defined(__x86_64__)

// Intel lists its caches in leaf 4, and AMD in the same form in another.
size_t BytesAt(unsigned level) {
  for (const unsigned leaf : {4u, 0x8000001Du}) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    for (unsigned i = 0; i < 8 && __get_cpuid_count(leaf, i, &a, &b, &c, &d) && (a & 31) != 0;
         ++i) {
      constexpr unsigned kInstructions = 2;
      if ((a >> 5 & 7) != level || (a & 31) == kInstructions) continue;
      return size_t{(b >> 22) + 1} * ((b >> 12 & 1023) + 1) * ((b & 4095) + 1) * (c + 1);
    }
  }
  return 0;
}

#elif defined(__APPLE__)

size_t BytesAt(unsigned level) {
  constexpr const char* kNames[] = {"hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"};
  uint64_t bytes = 0;
  size_t size = sizeof(bytes);
  return sysctlbyname(kNames[level - 1], &bytes, &size, nullptr, 0) == 0 ? bytes : 0;
}

#else

// Linux numbers the first level's data and instructions 0 and 1.
size_t BytesAt(unsigned level) {
  char path[64];
  std::snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu0/cache/index%u/size",
                level == 1 ? 0 : level);
  std::FILE* file = std::fopen(path, "re");
  if (file == nullptr) return 0;
  size_t kibibytes = 0;
  const bool read = std::fscanf(file, "%zu", &kibibytes) == 1;
  std::fclose(file);
  return read ? kibibytes << 10 : 0;
}

#endif

size_t BytesOr(unsigned level, size_t usual) {
  const size_t bytes = BytesAt(level);
  return bytes != 0 ? bytes : usual;
}

}  // namespace

const Caches& CpuCaches() {
  // Servers report a whole socket's last level, of which one core reaches or keeps about this much.
  constexpr size_t kMostOfLast = 32 << 20;
  static const Caches kCaches = {BytesOr(1, 32 << 10), BytesOr(2, 512 << 10),
                                 std::min(BytesOr(3, kMostOfLast), kMostOfLast)};
  return kCaches;
}

}  // namespace fusenorm::simd
