// fusenorm's own pool. A parallel_for for each call costs as much as a small norm, so helpers watch
// the job slots instead, until none has been used for kLinger.
//
// Seat 0 is the caller. Seat 1 is a thread of the pool's own, which also fetches oneTBB's workers
// for the other seats.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/parallel/cpu_quota.h"
#include "runtime/parallel/job_slot.h"
#include "runtime/parallel/pool.h"
#include "runtime/parallel/tbb_workers.h"
#include "runtime/parallel/thread.h"
#include "runtime/system/library.h"

namespace fusenorm {
namespace {

using Clock = std::chrono::steady_clock;
using Nanos = std::chrono::nanoseconds;

// Handing a shard to a helper that is awake takes a few transfers of a cache line between cores.
constexpr size_t kMinShardNanos = 2000;

constexpr auto kLinger = std::chrono::microseconds(200);
constexpr size_t kSlots = 8;  // Callers served at once. Further ones run their jobs themselves.

// No lock guards this, since a fork could leave one held.
bool InForkedChild() {
  static constinit std::atomic<pid_t> first_user = 0;
  const pid_t self = getpid();
  pid_t first = 0;
  return !first_user.compare_exchange_strong(first, self) && first != self;
}

void RunAlone(const Job& job) {
  for (size_t index = 0; index < job.count; ++index) job.task(job.context, index);
}

class Helpers {
 public:
  explicit Helpers(size_t wanted_seats) : awake_(wanted_seats) {
    for (JobSlot& slot : slots_) slot.Reserve(wanted_seats);
    thread_.emplace(TbbStackBytes(), [this, wanted_seats] { Lead(wanted_seats); });
    std::unique_lock lock(mutex_);
    if (!thread_->started()) seats_ = 1;
    changed_.wait(lock, [this] { return seats_ != 0; });
  }

  ~Helpers() {
    stopping_.store(true);
    Notify();
    thread_.reset();
  }

  size_t seats() const { return seats_; }

  void Run(const Job& job) {
    const size_t seats = std::min(job.count, seats_);
    // A sleeping helper is woken only for work that will last well beyond its arrival. Unless the
    // estimate leaves no doubt, the caller's first tasks show how long that is on this CPU.
    const Nanos worth_waking = 2 * wake_time_.load(std::memory_order_relaxed);
    bool wake =
        AllAwake(seats) || Nanos(job.nanos / std::min<size_t>(job.count, 4)) >= worth_waking;
    const Clock::time_point start = wake ? Clock::time_point() : Clock::now();
    wake = wake || InBurst(start);
    if (const int core = CurrentCore(); core != callers_core_.load(std::memory_order_relaxed)) {
      callers_core_.store(core, std::memory_order_relaxed);
    }
    if (wake) Wake(seats);  // First, so that seat 1 knows of it before it starts on a task.
    for (JobSlot& slot : slots_) {
      if (!slot.TryOpen(job, seats)) continue;
      // Again between tasks, since a helper may have been leaving just as the job was posted.
      size_t done = 0;
      slot.Work(0, [&] {
        if (!wake && ++done + 1 < job.count)
          wake = (Clock::now() - start) / done * (job.count - done) >= worth_waking;
        if (wake) Wake(seats);
      });
      slot.Close();
      if (!wake) last_unhelped_.store(Clock::now(), std::memory_order_relaxed);
      return;
    }
    RunAlone(job);
  }

 private:
  bool AllAwake(size_t seats) const {
    return std::all_of(awake_.begin() + 1, awake_.begin() + static_cast<ptrdiff_t>(seats),
                       [](const auto& awake) { return awake.load(std::memory_order_relaxed); });
  }

  // Waking costs a lone short call more than it gains, but pays when such calls keep coming.
  bool InBurst(Clock::time_point now) {
    constexpr int kBurstCalls = 4;
    if (now - last_unhelped_.load(std::memory_order_relaxed) > kLinger / 2) {
      burst_calls_.store(0, std::memory_order_relaxed);
    }
    return burst_calls_.fetch_add(1, std::memory_order_relaxed) >= kBurstCalls;
  }

  void Notify() {
    {
      const std::lock_guard lock(mutex_);
      notified_ = Clock::now();
    }
    changed_.notify_all();
  }

  // Asks seat 1 to see that this many seats are awake.
  void Wake(size_t seats) {
    if (AllAwake(seats)) return;
    size_t asked = asked_.load();
    while (asked < seats && !asked_.compare_exchange_weak(asked, seats)) {
    }
    if (asked == 0 && !InForkedChild()) Notify();
  }

  // A running mean. One wake that the scheduler held up counts for little, or the pool might never
  // again find a call long enough to wake for, and so never learn better.
  void RecordWake(Nanos took) {
    const Nanos mean = wake_time_.load(std::memory_order_relaxed);
    wake_time_.store(std::min((7 * mean + std::min(took, 3 * mean)) / 8, Nanos(kLinger)),
                     std::memory_order_relaxed);
  }

  // The whole life of seat 1.
  void Lead(size_t wanted_seats) {
    TbbWorkers workers(wanted_seats - 2);
    std::unique_lock lock(mutex_);
    seats_ = 2 + workers.count();
    changed_.notify_all();
    while (true) {
      const Clock::time_point asleep = Clock::now();
      changed_.wait(lock, [this] { return asked_.load() != 0 || stopping_.load(); });
      if (stopping_.load()) return;
      if (notified_ > asleep) RecordWake(Clock::now() - notified_);
      lock.unlock();
      awake_[1].store(true);
      Clock::time_point next_move;
      Help(1, [&] {
        Fetch(workers);
        KeepOffCallersCore(next_move);
      });
      lock.lock();
    }
  }

  // A virtual machine's idle core can look busy, so the scheduler wakes a thread beside its waker,
  // and takes milliseconds to part the two. Where cores are really short, moving must stay rare.
  void KeepOffCallersCore(Clock::time_point& next_move) const {
    const int core = CurrentCore();
    if (core < 0 || core != callers_core_.load(std::memory_order_relaxed) ||
        Clock::now() < next_move)
      return;
    LeaveCore(core);
    next_move = Clock::now() + 5 * kLinger;
  }

  void Fetch(TbbWorkers& workers) {
    if (asked_.load(std::memory_order_relaxed) == 0) return;
    const fusenorm_task help = [](void* self, size_t seat) {
      static_cast<Helpers*>(self)->Help(seat, [] {});
    };
    for (size_t seat = 2, seats = asked_.exchange(0); seat < seats; ++seat) {
      if (!awake_[seat].exchange(true) && !workers.Enqueue(help, this, seat))
        awake_[seat].store(false);
    }
  }

  template <class EachTurn>
  void Help(size_t seat, const EachTurn& each_turn) {
    std::array<uint64_t, kSlots> last_job{};
    Clock::time_point deadline;
    for (size_t turn = 0; !stopping_.load(std::memory_order_relaxed); ++turn) {
      each_turn();
      for (size_t i = 0; i < kSlots; ++i) {
        if (slots_[i].Help(seat, last_job[i], each_turn)) turn = 0;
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
  std::atomic<size_t> asked_{0};  // Seats that a caller wants awake, until seat 1 sees to it.
  std::atomic<bool> stopping_{false};
  std::atomic<Clock::time_point> last_unhelped_{};
  std::atomic<int> burst_calls_{0};
  std::atomic<int> callers_core_{-1};  // Of the latest call.
  std::atomic<Nanos> wake_time_{
      std::chrono::microseconds(50)};  // A guess, until there have been some.
  std::mutex mutex_;
  Clock::time_point notified_;
  std::condition_variable changed_;
  size_t seats_ = 0;  // Set once, before the constructor returns.
  std::optional<Thread> thread_;
};

class OwnPool final : public Pool {
 public:
  explicit OwnPool(std::unique_ptr<Helpers> helpers)
      : Pool(helpers == nullptr ? 1 : helpers->seats(), kMinShardNanos),
        helpers_(helpers.release()) {}

  ~OwnPool() override {
    if (!InForkedChild()) delete helpers_;
  }

  // Helpers would keep cores, and workers, from a host that uses oneTBB between its calls.
  void Run(const Job& job) override {
    if (threads == 1) return RunAlone(job);
    if (!CallerUsesTbb()) return helpers_->Run(job);
    if (InForkedChild()) return RunAlone(job);
    RunInCallersArena(job, std::min(job.count, threads));
  }

 private:
  Helpers* const helpers_;  // Owned, but abandoned in a forked child.
};

}  // namespace

size_t AvailableThreads() { return InForkedChild() ? 1 : std::min(TbbThreads(), CpuQuota()); }

std::unique_ptr<Pool> MakeOwnPool(size_t threads) {
  StayLoaded();
  const bool alone = InForkedChild() || threads == 1;
  return std::make_unique<OwnPool>(alone ? nullptr : std::make_unique<Helpers>(threads));
}

}  // namespace fusenorm
