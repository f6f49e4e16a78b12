#include "runtime/parallel/tbb_workers.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/parallel/thread.h"

namespace fusenorm {

// The context is isolated, so a host's cancellation does not reach the tasks.
struct TbbWorkers::Arena {
  explicit Arena(size_t workers) : workers(workers), arena(static_cast<int>(workers) + 1) {
    arena.initialize();
  }

  template <class Task>
  void Enqueue(const Task& task) {
    arena.enqueue(tasks.defer(task));
  }
  void Wait() {
    arena.execute([this] { tasks.wait(); });
  }

  const size_t workers;
  bool in_use = false;
  tbb::task_arena arena;
  tbb::task_group_context context{tbb::task_group_context::isolated};
  tbb::task_group tasks{context};
};

namespace {

using Arena = TbbWorkers::Arena;

size_t Setting(tbb::global_control::parameter name) {
  return tbb::global_control::active_value(name);
}

// Arenas are used again and never destroyed, because oneTBB frees one only once a worker has looked
// into it, which on a busy core may be never.
class Arenas {
 public:
  static Arenas& Get() {
    static auto* const kArenas = new Arenas;
    return *kArenas;
  }

  // Null if no worker can be had.
  Arena* Take(size_t wanted) {
    const std::lock_guard lock(mutex_);
    size_t taken = 0;
    for (const Arena& arena : arenas_) taken += arena.in_use ? arena.workers : 0;
    // oneTBB starts a worker whenever all arenas together ask for more than it has.
    const size_t needed =
        std::min(taken + wanted, Setting(tbb::global_control::max_allowed_parallelism) - 1);
    if (needed > started_) {
      const size_t room = StartableThreads(needed - started_, TbbStackBytes());
      const bool enough = started_ + room == needed;
      Start(started_ + (enough ? room : room / 2));  // Near a limit, the host keeps half.
      if (!enough) wanted = started_ - std::min(taken, started_);
    }
    if (wanted == 0) return nullptr;
    Arena& arena = Unused(wanted);
    arena.in_use = true;
    return &arena;
  }

  void Return(Arena& arena) {
    const std::lock_guard lock(mutex_);
    arena.in_use = false;
  }

 private:
  Arena& Unused(size_t workers) {
    for (Arena& arena : arenas_) {
      if (!arena.in_use && arena.workers == workers) return arena;
    }
    return arenas_.emplace_back(workers);
  }

  // Holds that many workers at once, so that oneTBB has to start them now. It does not wait long
  // for those that the host keeps busy, which have started anyway.
  void Start(size_t workers) {
    if (workers == started_) return;
    Arena& arena = Unused(workers);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    // If this throws, its tasks may still run later, and the arena is not to be trusted again.
    const auto arrived = std::make_shared<std::atomic<size_t>>(0);
    const auto wait_for_all = [=] {
      while (*arrived < workers && std::chrono::steady_clock::now() < deadline)
        std::this_thread::yield();
    };
    arena.in_use = true;
    for (size_t i = 0; i < workers; ++i) {
      arena.Enqueue([=] {
        ++*arrived;
        wait_for_all();
      });
    }
    wait_for_all();
    arena.Wait();
    arena.in_use = false;
    started_ = workers;
  }

  std::mutex mutex_;
  std::list<Arena> arenas_;
  size_t started_ = 0;
};

}  // namespace

// An arena that asks for more workers than oneTBB may start makes it print a warning.
size_t TbbThreads() {
  return std::min(static_cast<size_t>(tbb::info::default_concurrency()),
                  Setting(tbb::global_control::max_allowed_parallelism));
}

size_t TbbStackBytes() { return Setting(tbb::global_control::thread_stack_size); }

bool CallerUsesTbb() {
  return tbb::this_task_arena::current_thread_index() != tbb::task_arena::not_initialized;
}

// Isolated, so that the host's cancellation cannot cut the job short, nor the caller pick up one of
// the host's tasks while it waits.
void RunInCallersArena(const Job& job, size_t threads) {
  std::atomic<size_t> next = threads;
  const auto work = [&](size_t index) {
    for (; index < job.count; index = next++) job.task(job.context, index);
  };
  tbb::this_task_arena::isolate([&] {
    tbb::task_group_context context(tbb::task_group_context::isolated);
    tbb::parallel_for(size_t{0}, threads, work, tbb::static_partitioner(), context);
  });
}

TbbWorkers::TbbWorkers(size_t wanted) {
  try {
    if (wanted != 0) arena_ = Arenas::Get().Take(wanted);
  } catch (const std::exception&) {
    arena_ = nullptr;  // No memory or no thread: the pool does without.
  }
}

TbbWorkers::~TbbWorkers() {
  if (arena_ == nullptr) return;
  arena_->Wait();
  Arenas::Get().Return(*arena_);
}

size_t TbbWorkers::count() const { return arena_ == nullptr ? 0 : arena_->workers; }

bool TbbWorkers::Enqueue(fusenorm_task task, void* context, size_t index) noexcept {
  try {
    arena_->Enqueue([=] { task(context, index); });
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace fusenorm
