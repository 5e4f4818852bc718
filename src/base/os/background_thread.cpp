#include "base/os/background_thread.h"

#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>

namespace subito {
namespace {

class RunningThreads {
 public:
  static RunningThreads& get() {
    static auto* const instance = [] {
      static_cast<void>(std::atexit([] { get().stop_all(); }));
      return new RunningThreads;
    }();
    return *instance;
  }

  void add(std::jthread& thread) {
    const std::scoped_lock lock(mutex_);
    threads_.insert(&thread);
  }

  void remove(std::jthread& thread) {
    const std::scoped_lock lock(mutex_);
    threads_.erase(&thread);
  }

  void stop_all() {
    if (getpid() != process_) return;  // A forked child has none of the threads.
    const std::scoped_lock lock(mutex_);
    for (std::jthread* thread : threads_) thread->request_stop();
    for (std::jthread* thread : threads_) thread->join();
    threads_.clear();
  }

 private:
  std::mutex mutex_;
  std::set<std::jthread*> threads_;
  pid_t process_ = getpid();
};

}  // namespace

BackgroundThread::BackgroundThread(std::function<void(const std::stop_token&)> work)
    : thread_(std::move(work)) {
  RunningThreads::get().add(thread_);
}

BackgroundThread::~BackgroundThread() { RunningThreads::get().remove(thread_); }

void BackgroundThread::stop_all_with_this_thread_if_main() {
  if (gettid() != getpid()) return;
  thread_local const std::shared_ptr<RunningThreads> guard(
      &RunningThreads::get(), [](RunningThreads* threads) { threads->stop_all(); });
}

}  // namespace subito
