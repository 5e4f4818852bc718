#pragma once

#include <deque>
#include <vector>

#include "base/thread_pool.h"
#include "cuda/driver/memory.h"

namespace subito::cuda {

/// Moves host tensors through a ring of pinned memory, a piece at a time, so that the CPU's copy of
/// one piece overlaps the GPU's copy of another. Memory that is itself pinned needs no such copy.
class Staging {
 public:
  /// From this size on, several threads share a copy.
  static constexpr size_t kLargeCopy = size_t{2} << 20;

  Staging(CUstream stream, Counters& counters);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// `from` has been read when `await_reads` or `finish` returns.
  void upload(CUdeviceptr to, const std::byte* from, size_t bytes);
  /// `to` lies in `owner`, and is written by `finish` at the latest.
  void download(std::byte* to, CUdeviceptr from, size_t bytes, const Tensor& owner);
  void await_reads();
  /// Waits for the stream and completes the downloads.
  void finish();
  /// After `finish`. Gives the ring back until a copy needs it again.
  void release();

 private:
  /// A copy that the stream may not have done yet.
  struct Piece {
    size_t start = 0;  ///< Counted over all laps of the ring.
    size_t bytes = 0;
    std::byte* staged = nullptr;  ///< Null if the caller's memory is pinned.
    std::byte* to = nullptr;      ///< Null for an upload.
    Tensor owner{};
    Event event{};  ///< Null if nothing is gained by knowing before the stream ends.
    bool is_shared = false;
  };

  void allocate();
  /// Room for the part of a copy that starts `done` bytes in.
  Piece next_piece(size_t done, size_t bytes);
  void record_event(Piece& piece);
  /// The stream has been given the piece's copy.
  void enqueue(Piece piece);
  void complete_oldest();
  void complete_downloads_to(const std::byte* memory, size_t bytes);
  void send(CUdeviceptr to, const std::byte* from, const Piece& piece);

  CUstream stream_;
  Counters& counters_;
  PinnedMemory memory_;
  ThreadPool copiers_;
  size_t end_ = 0;  ///< Of the last piece.
  std::deque<Piece> pieces_;
  size_t landed_ = 0;     ///< How many of the first pieces the stream is known to have done.
  size_t downloads_ = 0;  ///< Among the pieces.
  std::vector<Event> spare_events_;
  Event read_;  ///< Follows the last upload from pinned memory.
  bool is_reading_ = false;
};

}  // namespace subito::cuda
