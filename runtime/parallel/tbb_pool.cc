// Our own pool: oneTBB workers in an arena of their own. The one file that includes oneTBB.
//
// A parallel_for per call costs as much as a small norm. So a worker is enqueued as a helper, which
// watches the job slots until none has been used for kLinger and then returns to oneTBB.

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "runtime/parallel/job_slot.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {
namespace {

using Clock = std::chrono::steady_clock;

// Both are measured; the sweep cases in bench/results/ have the figures.
constexpr size_t kMinShardNanos = 2000;
constexpr size_t kWorthWakingNanos = 100'000;

constexpr auto kLinger = std::chrono::microseconds(200);
constexpr size_t kSlots = 8;  // Callers served at once. Further ones run their jobs themselves.

// A forked child has oneTBB's state, locks included, but none of its threads, so it keeps out.
bool InForkedChild() {
  static const pid_t kFirstUser = getpid();
  return getpid() != kFirstUser;
}

// The context is isolated, so a host's cancellation does not reach the helpers.
struct Workers {
  explicit Workers(size_t threads) : arena(static_cast<int>(threads)) { arena.initialize(); }
  tbb::task_arena arena;
  tbb::task_group_context context{tbb::task_group_context::isolated};
  tbb::task_group helpers{context};
};

class TbbPool final : public Pool {
 public:
  explicit TbbPool(size_t threads) : Pool(threads, kMinShardNanos), awake_(threads) {
    for (JobSlot& slot : slots_) slot.Reserve(threads);
    if (threads > 1) workers_ = new Workers(threads);
  }

  ~TbbPool() override {
    if (workers_ == nullptr || InForkedChild()) return;
    stopping_.store(true, std::memory_order_relaxed);
    workers_->arena.execute([this] { workers_->helpers.wait(); });
    delete workers_;
  }

  void Run(const Job& job) override {
    const size_t seats = std::min(job.count, threads);
    const bool wake = AllAwake(seats) || job.nanos >= kWorthWakingNanos || InBurst();
    for (JobSlot& slot : slots_) {
      if (!slot.TryOpen(job, seats)) continue;
      // Again between tasks, since a helper may have been leaving just as the job was posted.
      const auto rouse = [&] {
        if (wake) Wake(seats);
      };
      rouse();
      slot.Work(0, rouse);
      slot.Close();
      if (!wake) last_unhelped_.store(Clock::now(), std::memory_order_relaxed);
      return;
    }
    for (size_t index = 0; index < job.count; ++index) job.task(job.context, index);
  }

 private:
  bool AllAwake(size_t seats) const {
    return std::all_of(awake_.begin() + 1, awake_.begin() + static_cast<ptrdiff_t>(seats),
                       [](const auto& awake) { return awake.load(std::memory_order_relaxed); });
  }

  // Waking costs a lone short call more than it gains, but pays when such calls keep coming.
  bool InBurst() {
    constexpr int kBurstCalls = 4;
    if (Clock::now() - last_unhelped_.load(std::memory_order_relaxed) > kLinger / 2) {
      burst_calls_.store(0, std::memory_order_relaxed);
    }
    return burst_calls_.fetch_add(1, std::memory_order_relaxed) >= kBurstCalls;
  }

  void Wake(size_t seats) noexcept {
    for (size_t seat = 1; seat < seats; ++seat) {
      if (awake_[seat].load(std::memory_order_relaxed) || awake_[seat].exchange(true)) continue;
      if (InForkedChild()) continue;
      try {
        workers_->arena.enqueue(workers_->helpers.defer([this, seat] { Help(seat); }));
      } catch (const std::exception&) {  // No memory or no thread: the caller does the work.
        awake_[seat].store(false);
      }
    }
  }

  void Help(size_t seat) {
    std::array<uint64_t, kSlots> last_job{};
    Clock::time_point deadline;
    for (size_t turn = 0; !stopping_.load(std::memory_order_relaxed); ++turn) {
      for (size_t i = 0; i < kSlots; ++i) {
        if (slots_[i].Help(seat, last_job[i])) turn = 0;
      }
      constexpr size_t kTurnsPerClockRead = 64;
      if (turn == kTurnsPerClockRead) deadline = Clock::now() + kLinger;
      if (turn > 0 && turn % kTurnsPerClockRead == 0 && Clock::now() > deadline) break;
      Relax(turn);
    }
    awake_[seat].store(false);
  }

  std::array<JobSlot, kSlots> slots_;
  std::vector<std::atomic<bool>> awake_;  // By seat: whether its helper is enqueued or running.
  std::atomic<bool> stopping_{false};
  std::atomic<Clock::time_point> last_unhelped_{};
  std::atomic<int> burst_calls_{0};
  Workers* workers_ = nullptr;  // Owned, but abandoned in a forked child.
};

// An arena that asks for more workers than oneTBB may start makes it print a warning.
size_t AvailableThreads() {
  if (InForkedChild()) return 1;
  return std::min(static_cast<size_t>(tbb::info::default_concurrency()),
                  tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

}  // namespace

std::unique_ptr<Pool> MakeTbbPool(size_t threads) {
  const size_t available = AvailableThreads();
  return std::make_unique<TbbPool>(threads == 0 ? available : std::min(threads, available));
}

}  // namespace fusenorm
