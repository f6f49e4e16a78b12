#include "runtime/parallel/cpu_quota.h"

#include <algorithm>
#include <cstdint>
#include <fstream>

namespace fusenorm {
namespace {

// Version 2 has both numbers in cpu.max. No limit is "max" there, and -1 in version 1.
[[maybe_unused]] size_t QuotaOf(const std::string& folder, bool version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<size_t>((quota - 1) / period + 1) : SIZE_MAX;
}

}  // namespace

size_t CpuQuota([[maybe_unused]] const std::string& root) {
  size_t least = SIZE_MAX;
#ifdef __linux__
  // A line is number:controllers:path. A container may see its own group as the mount's root, which
  // the walk upwards reaches.
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool version_2 = controllers.empty();
    if (!version_2 && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      least = std::min(least, QuotaOf(mount + path, version_2));
    }
  }
#endif
  return least;
}

}  // namespace fusenorm
