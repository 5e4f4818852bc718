#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>

#include "cuda/driver/gpu.h"

namespace subito::cuda {

/// The process's requests on one GPU, so that tuning can time kernels between them and not under
/// them, and so that others can wait for them. It knows them by events that they record themselves:
/// their streams may be the host program's, which can capture or destroy one at any time.
class SubmissionGate {
 public:
  static SubmissionGate& on(const Gpu& gpu);

  void add(CUevent finished);
  void remove(CUevent finished);

  /// Held while a request puts its kernels on a stream.
  std::shared_lock<std::shared_mutex> submit() {
    ++submissions_;
    return std::shared_lock(gate_);
  }
  int64_t submissions() const { return submissions_; }

  /// Has `stream`, or without one this thread, wait for the requests under way.
  void wait(std::optional<CUstream> stream);
  /// Keeps new requests back, and has `stream` wait for those under way. Hold it briefly.
  std::unique_lock<std::shared_mutex> pause(CUstream stream);

 private:
  std::shared_mutex gate_;
  std::shared_mutex events_mutex_;
  std::set<CUevent> events_;
  std::atomic<int64_t> submissions_{0};
};

}  // namespace subito::cuda
