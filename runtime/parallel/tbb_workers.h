// Everything that fusenorm asks of oneTBB. None of it may be called in a forked child, which has
// oneTBB's state, locks included, but none of its threads.

#ifndef FUSENORM_RUNTIME_PARALLEL_TBB_WORKERS_H_
#define FUSENORM_RUNTIME_PARALLEL_TBB_WORKERS_H_

#include <cstddef>

#include "runtime/parallel/pool.h"

namespace fusenorm {

// How many threads oneTBB lets this process use, the caller's included.
size_t TbbThreads();
size_t TbbStackBytes();

// Whether the calling thread has an arena, which fusenorm never gives a host's thread. This alone
// is safe in a forked child.
bool CallerUsesTbb();
// Runs the job on up to `threads` threads of that arena.
void RunInCallersArena(const Job& job, size_t threads);

// Workers in an arena of their own. Make, use and destroy it on one thread of fusenorm's own: a
// thread that has had an arena takes oneTBB's locks when it exits, and so can hang a forked child.
class TbbWorkers {
 public:
  // Has fewer than `wanted` if the system refuses threads.
  explicit TbbWorkers(size_t wanted);
  ~TbbWorkers();  // Waits for the tasks.

  size_t count() const;
  // Has a worker call task(context, index). Returns false if there is no memory for that.
  bool Enqueue(fusenorm_task task, void* context, size_t index) noexcept;

  struct Arena;

 private:
  Arena* arena_ = nullptr;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_TBB_WORKERS_H_
