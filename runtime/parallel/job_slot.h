// Where a caller posts one job, and from where it and any helpers take the job's tasks.

#ifndef FUSENORM_RUNTIME_PARALLEL_JOB_SLOT_H_
#define FUSENORM_RUNTIME_PARALLEL_JOB_SLOT_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>

#include "runtime/parallel/pool.h"
#include "runtime/parallel/shard.h"

namespace fusenorm {

// One turn of a busy wait. Past the first turns it gives the core to any thread that wants it.
inline void Relax(size_t turn) {
  constexpr size_t kTurnsBeforeYield = 1024;
  if (turn >= kTurnsBeforeYield) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Each thread has a seat, the caller's being 0, and starts on that seat's share of the tasks, so a
// row returns to the core that has it cached. It then takes what is left of the others' shares.
// The caller therefore waits only for tasks that have started, never for a helper to arrive.
class JobSlot {
 public:
  void Reserve(size_t seats) { shares_ = std::make_unique<Share[]>(seats); }

  // Fails if another caller holds the slot.
  bool TryOpen(const Job& job, size_t seats) {
    if (held_.exchange(true, std::memory_order_acquire)) return false;
    for (size_t seat = 0; seat < seats; ++seat) {
      const Range range = ShardOf(job.count, seat, seats);
      shares_[seat].next.store(range.begin, std::memory_order_relaxed);
      shares_[seat].end = range.end;
    }
    task_ = job.task;
    context_.store(job.context, std::memory_order_relaxed);
    seats_ = seats;
    one_each_ = job.count == seats;
    state_.store(++jobs_ << kJobShift | kOpen, std::memory_order_release);
    return true;
  }

  // Runs tasks until none is left to start, calling `between` after each.
  template <class Between>
  void Work(size_t seat, Between between) {
    // With one task a seat, a helper is done with its own, and the caller takes any that are left.
    const size_t visits = seat != 0 && one_each_ ? 1 : seats_;
    for (size_t i = 0; i < visits; ++i, seat = seat + 1 == seats_ ? 0 : seat + 1) {
      Share& share = shares_[seat];
      while (i == 0 || share.next.load(std::memory_order_relaxed) < share.end) {
        const size_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index >= share.end) break;
        task_(context_.load(std::memory_order_relaxed), index);
        between();
      }
    }
  }

  // For the caller, after Work: waits for the helpers' tasks, and frees the slot.
  void Close() {
    uint64_t state = state_.fetch_and(~kOpen, std::memory_order_acq_rel);
    for (size_t turn = 0; (state & kHelpers) != 0; ++turn) {
      Relax(turn);
      state = state_.load(std::memory_order_acquire);
    }
    held_.store(false, std::memory_order_release);
  }

  // For a helper: works on the open job unless it is `last_job`. Says whether it had a seat in one.
  // It calls `between` before its first task, and after each.
  template <class Between>
  bool Help(size_t seat, uint64_t& last_job, const Between& between) {
    uint64_t state = state_.load(std::memory_order_relaxed);
    do {
      if ((state & kOpen) == 0 || state >> kJobShift == last_job) return false;
      // These come from the caller's core too, and may as well travel together.
      __builtin_prefetch(&shares_[seat], /*write=*/1);
      __builtin_prefetch(context_.load(std::memory_order_relaxed));
    } while (!state_.compare_exchange_weak(state, state + 1, std::memory_order_acquire));
    last_job = state >> kJobShift;
    const bool seated = seat < seats_;
    if (seated) {
      between();
      Work(seat, between);
    }
    state_.fetch_sub(1, std::memory_order_release);
    return seated;
  }

 private:
  // Two lines apart, because CPUs fetch lines in pairs.
  static constexpr size_t kApart = 128;

  // state_ is the job's number, whether helpers may join, and how many are inside.
  static constexpr int kJobShift = 21;
  static constexpr uint64_t kOpen = uint64_t{1} << 20;
  static constexpr uint64_t kHelpers = kOpen - 1;

  struct alignas(kApart) Share {
    std::atomic<size_t> next;
    size_t end;
  };

  alignas(kApart) std::atomic<uint64_t> state_{0};
  fusenorm_task task_ = nullptr;
  std::atomic<void*> context_{nullptr};
  size_t seats_ = 0;
  bool one_each_ = false;
  std::unique_ptr<Share[]> shares_;

  alignas(kApart) std::atomic<bool> held_{false};
  uint64_t jobs_ = 0;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_JOB_SLOT_H_
