#include "cuda/exec/large_download.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/os/threads.h"

namespace subito::cuda {
namespace {

/// What the GPU is asked to copy at a time, and what a thread does.
constexpr size_t kPart = size_t{1} << 20;
constexpr size_t kShare = size_t{16} << 10;

class Download {
 public:
  Download(std::span<std::byte> ring, std::span<std::byte> to, CUdeviceptr from, CUstream stream,
           std::vector<Event>& events)
      : ring_(ring),
        to_(to),
        from_(from),
        stream_(stream),
        events_(events),
        unread_(ring.size() / kPart) {
    while (events.size() < unread_.size()) events.push_back(make_event());
  }

  /// No thread is to spin while the stream's earlier work runs.
  void await_first_part() {
    ask();
    ask();
    SUBITO_CUDA(cuEventSynchronize, events_[0].get());
    landed_ = kPart;
  }

  /// Until all has landed. It copies only while that holds nothing up.
  void drive() {
    try {
      while (landed_ < to_.size()) {
        if (has_landed()) landed_ = std::min(landed_ + kPart, to_.size());
        if (ask()) continue;
        size_t at = taken_;
        const bool is_behind = at < landed_ && (landed_ >= asked_ || landed_ - at > 2 * kPart);
        if (is_behind && taken_.compare_exchange_strong(at, at + kShare)) copy_share(at);
      }
    } catch (...) {
      landed_ = to_.size();
      throw;
    }
  }

  void copy_shares() {
    for (size_t at = 0; (at = taken_.fetch_add(kShare)) < to_.size();) {
      while (landed_ <= at) relax_core();
      copy_share(at);
    }
  }

 private:
  size_t slot_of(size_t at) const { return at / kPart % unread_.size(); }

  /// Starts the next part's copy, if there is one and it has room.
  bool ask() {
    const size_t slot = slot_of(asked_);
    if (asked_ == to_.size() || unread_[slot] != 0) return false;
    const size_t bytes = std::min(kPart, to_.size() - asked_);
    unread_[slot] = bytes;
    SUBITO_CUDA(cuMemcpyDtoHAsync, &ring_[slot * kPart], from_ + asked_, bytes, stream_);
    SUBITO_CUDA(cuEventRecord, events_[slot].get(), stream_);
    asked_ += bytes;
    return true;
  }

  bool has_landed() const {
    if (landed_ >= asked_) return false;
    const CUresult result = driver().cuEventQuery(events_[slot_of(landed_)].get());
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
      fail_driver_call(result, "cuEventQuery");
    return result == CUDA_SUCCESS;
  }

  void copy_share(size_t at) {
    const size_t bytes = std::min(kShare, to_.size() - at);
    std::memcpy(&to_[at], &ring_[at % ring_.size()], bytes);
    unread_[slot_of(at)] -= bytes;
  }

  std::span<std::byte> ring_;
  std::span<std::byte> to_;
  CUdeviceptr from_;
  CUstream stream_;
  std::vector<Event>& events_;
  std::vector<std::atomic<size_t>> unread_;  ///< By slot of the ring.
  // How far the copy has come, in bytes.
  size_t asked_ = 0;
  std::atomic<size_t> landed_ = 0;
  std::atomic<size_t> taken_ = 0;
};

}  // namespace

void download_through(std::span<std::byte> ring, std::span<std::byte> to, CUdeviceptr from,
                      CUstream stream, std::vector<Event>& events, ThreadPool& copiers) {
  Download download(ring, to, from, stream, events);
  download.await_first_part();
  // The others cannot finish before the caller has driven, so they never take its task.
  copiers.for_each(copiers.threads(), [&](int64_t /*task*/, int worker) {
    if (worker == 0) download.drive();
    download.copy_shares();
  });
}

}  // namespace subito::cuda
