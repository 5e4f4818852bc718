#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

namespace subito::ort {

/// A trace in ONNX Runtime's profile format. Any thread may record.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Profile(const std::string& file_prefix);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  /// Writes the file, if `end` has not.
  ~Profile();

  /// Notes an event that began at `start` and ends now. `name` must be a plain literal.
  void record(const char* name, Clock::time_point start);
  /// Writes the file and returns its name. Later calls return an empty name.
  std::string end();
  /// Nanoseconds from the Unix epoch to the trace's time zero.
  uint64_t start_time_ns() const { return start_time_ns_; }

 private:
  struct Event {
    const char* name;
    int thread;
    int64_t start_us;
    int64_t duration_us;
  };

  const Clock::time_point origin_ = Clock::now();
  uint64_t start_time_ns_;
  std::mutex mutex_;
  std::string path_;  ///< Empty once written.
  std::vector<Event> events_;
};

}  // namespace subito::ort
