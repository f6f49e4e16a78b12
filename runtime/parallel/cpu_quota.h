// A container's limit on CPU time, which oneTBB follows only from version 2022.3.

#ifndef FUSENORM_RUNTIME_PARALLEL_CPU_QUOTA_H_
#define FUSENORM_RUNTIME_PARALLEL_CPU_QUOTA_H_

#include <cstddef>
#include <string>

namespace fusenorm {

// In whole CPUs, rounded up: the least quota of this process's control group and of those above it,
// or SIZE_MAX if there is none. `root` is put before each path.
size_t CpuQuota(const std::string& root = "");

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_CPU_QUOTA_H_
