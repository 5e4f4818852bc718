#pragma once

#include <atomic>
#include <cstdint>

#include "subito/options.h"

namespace subito {

/// Runs short parallel loops with little latency. Its threads start with the first loop that needs
/// them, and again in a forked child. Between loops they spin briefly, then sleep.
class ThreadPool {
 public:
  /// `threads` counts the caller. 0 is `usable_cores()`.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }
  /// Leaves it to the program to start the threads. Call it before the first loop.
  void start_threads_with(ThreadStarter starter) { starter_ = std::move(starter); }

  /// Calls `body(task, worker)` for each task in [0, tasks) and waits. `worker` is below
  /// `threads()`, 0 is the caller, and no two calls of one loop overlap with the same `worker`. If
  /// a call throws, tasks not yet begun are dropped and the exception is thrown here.
  ///
  /// Any thread may call this at any time. One that finds the pool busy runs its loop alone.
  template <class Body>
  void for_each(int64_t tasks, const Body& body) {
    run({tasks, 1, &body, call<Body>});
  }

  /// The same, but tasks do not begin in order. Each worker starts with an even share of
  /// neighbouring tasks, and then helps the others. So like loops find their data in its cache.
  template <class Body>
  void for_each_in_shares(int64_t tasks, const Body& body) {
    run({tasks, threads_, &body, call<Body>});
  }

 private:
  struct Job {
    int64_t tasks;
    int shares;
    const void* body;
    void (*call)(const void* body, int64_t task, int worker);
  };
  class Crew;

  template <class Body>
  static void call(const void* body, int64_t task, int worker) {
    (*static_cast<const Body*>(body))(task, worker);
  }

  void run(const Job& job);
  Crew& crew();

  int threads_;
  ThreadStarter starter_;
  std::atomic<Crew*> crew_{nullptr};
};

}  // namespace subito
