// Keeps the package's two pools. torch's is reached through its stable C ABI, found at run time, so
// that one wheel serves every version of torch, and those who have none.

#include "runtime/hosts/python/native/python_threads.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace fusenorm::python {
namespace {

// The name that the library gives itself, by which the loader finds the copy that torch has loaded.
#ifdef __APPLE__
constexpr const char* kTorchLibrary = "@rpath/libtorch_cpu.dylib";
#else
constexpr const char* kTorchLibrary = "libtorch_cpu.so";
#endif

struct TorchAbi {
  using Range = void (*)(int64_t begin, int64_t end, void* context);
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, Range, void*) = nullptr;
  int32_t (*get_num_threads)(uint32_t* threads) = nullptr;
};

const TorchAbi& Torch() {
  static const TorchAbi kAbi = [] {
    TorchAbi abi;
    void* library = dlopen(kTorchLibrary, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return abi;
    abi.parallel_for =
        reinterpret_cast<decltype(abi.parallel_for)>(dlsym(library, "torch_parallel_for"));
    abi.get_num_threads =
        reinterpret_cast<decltype(abi.get_num_threads)>(dlsym(library, "torch_get_num_threads"));
    return abi;
  }();
  return kAbi;
}

// `host` is the pool's thread count, which torch's grain size enforces.
void TorchParallelFor(void* host, size_t count, fusenorm_task task, void* context) {
  struct Tasks {
    fusenorm_task task;
    void* context;
  } tasks{task, context};
  const TorchAbi::Range range = [](int64_t begin, int64_t end, void* erased) {
    const Tasks& tasks = *static_cast<const Tasks*>(erased);
    for (int64_t index = begin; index < end; ++index) tasks.task(tasks.context, index);
  };
  const auto threads = reinterpret_cast<uintptr_t>(host);
  if (Torch().parallel_for(0, count, (count + threads - 1) / threads, range, &tasks) != 0) {
    throw Error(FUSENORM_INTERNAL_ERROR, "torch_parallel_for failed");
  }
}

// What joblib, torchrun and job schedulers set to share out a machine: a list, whose first number
// is for the outermost level. 0 if it is unset or not a count, which OpenMP too passes over.
size_t OpenMpThreads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  if (text == nullptr) return 0;
  char* end = nullptr;
  const int64_t threads = std::strtoll(text, &end, 10);
  while (*end == ' ' || *end == '\t') ++end;
  return threads > 0 && (*end == '\0' || *end == ',') ? threads : 0;
}

struct State {
  std::shared_ptr<ThreadPool> own;
  std::shared_ptr<ThreadPool> torch;
  size_t limit = 0;
  bool forked = false;
};

// Never destroyed: a daemon thread may be in a call while the process exits.
State& state() {
  static State* const kState = new State;
  return *kState;
}

}  // namespace

std::shared_ptr<ThreadPool> OwnPool() {
  if (state().own == nullptr) {
    state().own =
        std::make_shared<ThreadPool>(state().limit != 0 ? state().limit : OpenMpThreads());
  }
  return state().own;
}

std::shared_ptr<ThreadPool> TorchPool() {
  uint32_t available = 1;
  if (!state().forked && Torch().get_num_threads != nullptr) Torch().get_num_threads(&available);
  const size_t threads = std::min<size_t>(available, state().limit == 0 ? SIZE_MAX : state().limit);
  if (state().torch == nullptr || state().torch->threads() != threads) {
    state().torch =
        std::make_shared<ThreadPool>(TorchParallelFor, reinterpret_cast<void*>(threads), threads);
  }
  return state().torch;
}

void SetThreadLimit(size_t threads) {
  state().limit = threads;
  state().own = nullptr;
}

void AfterFork() {
  state().forked = true;
  state().own = nullptr;
}

}  // namespace fusenorm::python
