#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "report/json.h"
#include "subito/session.h"

namespace subito::ort {

/// Times the runs of a session, for a file in ONNX Runtime's profile format. Any thread may use it.
class Profiler {
 public:
  /// A server that is left profiling must not grow without end. Later runs are not timed.
  static constexpr size_t kMaxEvents = 250'000;

  explicit Profiler(const std::string& file_prefix);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  /// Writes the file, if the session loaded and `end` has not.
  ~Profiler();

  /// The session has been loading since this was made.
  void note_loaded();
  std::vector<Value> run(const Session& session, const Inputs& inputs, const RunOptions& given);
  /// Writes the file and returns its name. Later calls return an empty name.
  std::string end();
  /// Nanoseconds from the Unix epoch to the trace's time zero.
  uint64_t start_time_ns() const { return start_time_ns_; }

 private:
  uint64_t start_time_ns_;
  std::mutex mutex_;
  std::string path_;  ///< Empty once written.
  report::Trace trace_;
  size_t room_ = kMaxEvents;
  bool is_loaded_ = false;
};

}  // namespace subito::ort
