#pragma once

#include <functional>
#include <stop_token>
#include <thread>

namespace subito {

/// A `std::jthread` that is also stopped and joined if the process exits while it lives. A program
/// may exit with sessions open, and their threads must end before other libraries are torn down.
class BackgroundThread {
 public:
  explicit BackgroundThread(std::function<void(const std::stop_token&)> work);
  ~BackgroundThread();
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;

  /// A library that is opened later is torn down before our exit handler runs, but after the main
  /// thread's own variables.
  static void stop_all_with_this_thread_if_main();

 private:
  std::jthread thread_;
};

}  // namespace subito
