#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "cuda/gpu.h"

namespace subito::cuda {

/// The process's requests on one GPU, so that tuning can time kernels between them and not under
/// them.
class Traffic {
 public:
  static Traffic& on(const Gpu& gpu);

  void add_stream(CUstream stream);
  void remove_stream(CUstream stream);

  /// Held while a request puts its kernels on a stream.
  std::shared_lock<std::shared_mutex> submit() {
    ++submissions_;
    return std::shared_lock(gate_);
  }
  int64_t submissions() const { return submissions_; }

  /// Keeps new requests back, and has `stream` wait for those under way. Hold it briefly.
  std::unique_lock<std::shared_mutex> pause(CUstream stream, CUevent marker);

 private:
  std::shared_mutex gate_;
  std::multiset<CUstream> streams_;
  std::atomic<int64_t> submissions_{0};
};

}  // namespace subito::cuda
