#include "base/os/background_thread.h"

#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>

#include "base/os/threads.h"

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
    if (thread_generation() != generation_) return;
    const std::scoped_lock lock(mutex_);
    for (std::jthread* thread : threads_) thread->request_stop();
    for (std::jthread* thread : threads_) thread->join();
    threads_.clear();
  }

 private:
  std::mutex mutex_;
  std::set<std::jthread*> threads_;
  int generation_ = thread_generation();
};

}  // namespace

BackgroundThread::BackgroundThread(std::function<void(const std::stop_token&)> work)
    : thread_(std::move(work)) {
  RunningThreads::get().add(thread_);
}

BackgroundThread::~BackgroundThread() { RunningThreads::get().remove(thread_); }

void BackgroundThread::stop_all_with_this_thread_if_main() {
  at_end_of_main_thread([] { RunningThreads::get().stop_all(); });
}

}  // namespace subito
