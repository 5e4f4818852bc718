#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/os/cpu_info.h"
#include "base/os/threads.h"

namespace subito {
namespace {

constexpr int kCacheLine = 64;
/// Long enough to bridge the serial steps of a model, short enough not to show between requests.
constexpr std::chrono::microseconds kSpinTime{1000};
/// Most waits are shorter than this, and a system call would make them longer.
constexpr std::chrono::microseconds kYieldAfter{20};

/// Whether `done` came true within `kSpinTime`. It soon starts to yield now and then, in case the
/// thread that it waits for wants this core.
template <class Done>
bool spin_until(const Done& done) {
  if (done()) return true;
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    for (int i = 0; i < 128; ++i) {
      if (done()) return true;
      relax_core();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited >= kSpinTime) return false;
    if (waited >= kYieldAfter) std::this_thread::yield();
  }
}

}  // namespace

/// The threads of a pool in one process. A caller waits only for helpers that joined its job, never
/// for one that is still waking up. Until a thread has done its share, it writes to no cache line
/// but its seat's, so threads do not queue for one.
class ThreadPool::Crew {
 public:
  Crew(int threads, const ThreadStarter& starter)
      : threads_(threads), starter_(starter), seats_(threads) {}

  ~Crew() {
    stopping_ = true;
    announce();
    for (std::thread& helper : helpers_) helper.join();
    for (const auto& join : joins_) join();
  }

  /// False where, as in a forked child, the threads are gone and the locks may be held for ever.
  bool is_alive() const { return generation_ == thread_generation(); }

  bool try_run(const Job& job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!std::exchange(hired_, true)) hire();
    const auto team = static_cast<int>(std::min<int64_t>(job.tasks, threads_));
    deal(job, team);
    open_seats_ = team;
    announce();
    work(0);
    open_seats_ = 0;
    wait(finished_, [&] {
      return std::none_of(seats_.begin(), seats_.begin() + team,
                          [](const Seat& seat) { return seat.taken.load(); });
    });
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  /// A worker's share of the tasks.
  struct alignas(kCacheLine) Seat {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
    /// A helper sets it before it looks at `open_seats_`, and the caller reads it after closing.
    std::atomic<bool> taken{false};
  };

  struct Signal {
    std::condition_variable condition;
    std::atomic<int> sleepers{0};
  };

  template <class Done>
  void wait(Signal& signal, const Done& done) {
    if (spin_until(done)) return;
    std::unique_lock lock(mutex_);
    ++signal.sleepers;
    signal.condition.wait(lock, done);
    --signal.sleepers;
  }

  void wake(Signal& signal) {
    if (signal.sleepers == 0) return;
    const std::lock_guard lock(mutex_);
    signal.condition.notify_all();
  }

  void deal(Job job, int team) {
    job.shares = std::min(job.shares, team);
    job_ = job;
    failed_.store(false, std::memory_order_relaxed);
    int64_t next = 0;
    for (int share = 0; share < job.shares; ++share) {
      seats_[share].next.store(next, std::memory_order_relaxed);
      next += job.tasks / job.shares + (share < job.tasks % job.shares ? 1 : 0);
      seats_[share].end = next;
    }
  }

  void announce() {
    ++announcements_;
    wake(announced_);
  }

  void hire() {
    try {
      for (int worker = 1; worker < threads_; ++worker) {
        const auto work = [this, worker] { serve(worker); };
        if (starter_) {
          joins_.push_back(starter_(work));
        } else {
          helpers_.emplace_back(work);
        }
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The process may start no more threads. Those that it has do all the work.
    }
  }

  void serve(int worker) {
    for (uint64_t seen = 0;;) {
      wait(announced_, [&] { return announcements_ != seen; });
      seen = announcements_;
      if (stopping_) return;
      seats_[worker].taken = true;
      if (worker < open_seats_) work(worker);
      seats_[worker].taken = false;
      wake(finished_);
    }
  }

  void work(int worker) {
    const Job job = job_;
    try {
      for (int i = 0; i < job.shares; ++i) {
        Seat& seat = seats_[(worker + i) % job.shares];
        while (seat.next.load(std::memory_order_relaxed) < seat.end) {
          const int64_t task = seat.next.fetch_add(1, std::memory_order_relaxed);
          if (task < seat.end) job.call(job.body, task, worker);
        }
      }
    } catch (...) {
      for (int share = 0; share < job.shares; ++share) seats_[share].next = seats_[share].end;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  const int threads_;
  const ThreadStarter& starter_;
  const int generation_ = thread_generation();
  std::vector<Seat> seats_;
  Signal announced_;
  Signal finished_;

  alignas(kCacheLine) std::atomic<bool> busy_{false};
  bool hired_ = false;
  std::vector<std::thread> helpers_;
  std::vector<std::function<void()>> joins_;  ///< Of the helpers that the program started.
  std::mutex mutex_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;

  alignas(kCacheLine) std::atomic<uint64_t> announcements_{0};
  std::atomic<int> open_seats_{0};  ///< How many of the first workers may still join the job.
  std::atomic<bool> stopping_{false};
  Job job_{};
};

ThreadPool::ThreadPool(int threads) : threads_(threads > 0 ? threads : usable_cores()) {}

ThreadPool::~ThreadPool() {
  const Crew* crew = crew_;
  if (crew != nullptr && crew->is_alive()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_;
  if (current != nullptr && current->is_alive()) return *current;
  // A crew from before a fork cannot be destroyed, so it is abandoned.
  auto fresh = std::make_unique<Crew>(threads_, starter_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::run(const Job& job) {
  if (threads_ > 1 && job.tasks > 1 && crew().try_run(job)) return;
  for (int64_t task = 0; task < job.tasks; ++task) job.call(job.body, task, 0);
}

}  // namespace subito
