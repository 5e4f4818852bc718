#include "base/os/mutex.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "base/os/threads.h"

namespace subito {
namespace {

constexpr int kForking = -1;
/// The mutexes that are held or waited for, or `kForking`. A fork does not keep new ones back while
/// it waits, since their holders may need one more to finish.
std::atomic<int> holders{0};
thread_local int held_here = 0;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

void before_fork() {
  for (int alone = held_here; !holders.compare_exchange_weak(alone, kForking); alone = held_here) {
    pause_briefly();
  }
}

void after_fork() { holders = held_here; }

}  // namespace

void Mutex::lock() {
  [[maybe_unused]] static const bool kRegistered = (around_fork(before_fork, after_fork), true);
  for (int count = holders; count == kForking || !holders.compare_exchange_weak(count, count + 1);
       count = holders) {
    if (count == kForking) pause_briefly();
  }
  ++held_here;
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  --held_here;
  --holders;
}

}  // namespace subito
