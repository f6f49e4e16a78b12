// The threads that calls from Python run on. Hold the GIL to call these, and keep the pointer for
// as long as the pool is in use: another thread may replace the pool meanwhile.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PYTHON_THREADS_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PYTHON_THREADS_H_

#include <cstddef>
#include <memory>

#include "fusenorm/fusenorm.hpp"

namespace fusenorm::python {

// oneTBB's threads, for NumPy arrays and models.
std::shared_ptr<ThreadPool> OwnPool();

// torch's own threads, for tensors. Ours would compete with them while they spin between ops.
std::shared_ptr<ThreadPool> TorchPool();

// Bounds both pools; 0 leaves ours to OMP_NUM_THREADS, and torch's to torch.
void SetThreadLimit(size_t threads);

// In a forked child, where torch's threads are gone and waiting for them would never end.
void AfterFork();

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PYTHON_THREADS_H_
