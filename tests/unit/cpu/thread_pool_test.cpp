#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/os/cpu_info.h"

namespace subito {
namespace {

/// Returns only if every thread of the pool takes a task.
void meet(ThreadPool& pool) {
  std::latch everyone(pool.threads());
  pool.for_each(pool.threads(), [&](int64_t, int) { everyone.arrive_and_wait(); });
}

bool runs_each_task_once(ThreadPool& pool, int64_t tasks) {
  std::vector<int> runs(tasks);
  std::vector<std::atomic<bool>> working(pool.threads());
  std::atomic<bool> clashed{false};
  const auto body = [&](int64_t task, int worker) {
    if (working.at(worker).exchange(true)) clashed = true;
    ++runs[task];
    working[worker] = false;
  };
  pool.for_each(tasks, body);
  pool.for_each_in_shares(tasks, body);
  return !clashed && runs == std::vector<int>(tasks, 2);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  ThreadPool pool(4);
  for (int64_t tasks = 0; tasks < 500; ++tasks) ASSERT_TRUE(runs_each_task_once(pool, tasks));
}

TEST(ThreadPool, EachWorkerStartsWithItsShare) {
  ThreadPool pool(3);
  std::latch everyone(3);
  std::vector<int64_t> first(3, -1);
  pool.for_each_in_shares(11, [&](int64_t task, int worker) {
    if (first[worker] >= 0) return;
    first[worker] = task;
    everyone.arrive_and_wait();
  });
  EXPECT_EQ(first, (std::vector<int64_t>{0, 4, 8}));
}

TEST(ThreadPool, OthersFinishTheShareOfAWorkerThatIsHeldUp) {
  ThreadPool pool(2);
  std::latch rest(9);
  pool.for_each_in_shares(10,
                          [&](int64_t task, int) { task == 0 ? rest.wait() : rest.count_down(); });
  EXPECT_TRUE(rest.try_wait());
}

TEST(ThreadPool, WakesSleepingThreads) {
  ThreadPool pool(3);
  meet(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meet(pool);
  EXPECT_TRUE(runs_each_task_once(pool, 100));
}

TEST(ThreadPool, PassesOnAHelpersExceptionAndStillWorks) {
  ThreadPool pool(2);
  std::latch both(2);
  const auto body = [&](int64_t, int worker) {
    both.arrive_and_wait();
    if (worker == 1) throw std::range_error("from a helper");
  };
  EXPECT_THROW(pool.for_each(2, body), std::range_error);
  EXPECT_TRUE(runs_each_task_once(pool, 100));
}

TEST(ThreadPool, ServesConcurrentAndNestedCallers) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (int i = 0; i < 200; ++i) {
      pool.for_each(3, [&](int64_t, int) { EXPECT_TRUE(runs_each_task_once(pool, 20)); });
    }
  };
  const std::jthread callers[] = {std::jthread(call), std::jthread(call), std::jthread(call)};
}

}  // namespace
}  // namespace subito
