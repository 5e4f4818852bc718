#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "cuda/driver/memory.h"

namespace subito::cuda {

/// Moves host tensors through a fixed block of pinned memory, a piece at a time, so that the CPU's
/// copy of one piece overlaps the GPU's copy of another.
class Staging {
 public:
  Staging(CUstream stream, Counters& counters);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// Has read `from` when it returns.
  void upload(CUdeviceptr to, const std::byte* from, size_t bytes);
  /// `to` lies in `owner`, and is written by `finish` at the latest.
  void download(std::byte* to, CUdeviceptr from, size_t bytes, const Tensor& owner);
  /// Waits for the stream and completes the downloads.
  void finish();
  /// After `finish`. Gives the block back until a copy needs it again.
  void release();

 private:
  struct Download {
    std::byte* to;
    const std::byte* staged;
    size_t bytes;
    CUevent landed;  ///< Null if nothing is gained by knowing before the stream ends.
    Tensor owner;
  };

  void allocate();
  std::byte* take(size_t bytes);
  void copy_on_host(std::byte* to, const std::byte* from, size_t bytes);

  CUstream stream_;
  Counters& counters_;
  PinnedMemory memory_;
  ThreadPool copiers_;
  size_t used_ = 0;
  std::vector<Download> downloads_;
  std::vector<Event> events_;
  size_t events_used_ = 0;
};

}  // namespace subito::cuda
