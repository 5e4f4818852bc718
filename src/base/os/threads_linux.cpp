#include <pthread.h>

#include <atomic>
#include <memory>

#include "base/os/process.h"
#include "base/os/threads.h"

namespace subito {

int thread_generation() {
  static std::atomic<int> forks{0};
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

void around_fork(void (*before)(), void (*after)()) { pthread_atfork(before, after, after); }

void at_end_of_main_thread(void (*work)()) {
  if (thread_id() != process_id()) return;
  thread_local const std::shared_ptr<void> guard(nullptr, [work](void*) { work(); });
}

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace subito
