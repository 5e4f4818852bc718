#include "cuda/exec/staging.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/os/cpu_info.h"
#include "cuda/exec/large_download.h"
#include "cuda/exec/stream_copy.h"

namespace subito::cuda {
namespace {

constexpr size_t kCapacity = size_t{8} << 20;
constexpr size_t kAlignment = 256;

/// One core copies several times slower than the bus.
constexpr int kCopyThreads = 12;
/// What the GPU is asked to copy at a time. With less, the calls would cost more than the bytes.
constexpr size_t kPart = size_t{512} << 10;
/// A copy that one thread makes is cut finer, so that the GPU starts sooner.
constexpr size_t kLonePiece = kPart / 2;
/// What a thread copies at a time.
constexpr size_t kShare = size_t{64} << 10;
constexpr size_t kSharedPiece = kCapacity / 2;
/// Less than this is copied sooner than the driver says whether it is pinned.
constexpr size_t kLeastDirectCopy = size_t{32} << 10;

int64_t count_shares(size_t bytes) { return static_cast<int64_t>((bytes + kShare - 1) / kShare); }

bool needs_no_staging(const std::byte* memory, size_t bytes) {
  return bytes >= kLeastDirectCopy && is_pinned(memory, bytes);
}

}  // namespace

Staging::Staging(CUstream stream, Counters& counters)
    : stream_(stream), counters_(counters), copiers_(std::min(kCopyThreads, usable_cores())) {
  allocate();
}

Staging::~Staging() { release(); }

void Staging::allocate() {
  memory_ = allocate_pinned(kCapacity);
  counters_.host_bytes += kCapacity;
}

void Staging::release() {
  if (!memory_) return;
  memory_.reset();
  counters_.host_bytes -= kCapacity;
}

// The caller copies too, and between its shares it passes on what all have copied.
void Staging::send(CUdeviceptr to, const std::byte* from, const Piece& piece) {
  size_t sent = 0;
  const auto send_up_to = [&](size_t end) {
    SUBITO_CUDA(cuMemcpyHtoDAsync, to + sent, piece.staged + sent, end - sent, stream_);
    sent = end;
  };
  if (piece.is_shared) {
    std::array<std::atomic<bool>, kSharedPiece / kShare> is_staged{};
    size_t staged = 0;
    copiers_.for_each(count_shares(piece.bytes), [&](int64_t index, int worker) {
      const size_t at = index * kShare;
      stream_copy(piece.staged + at, from + at, std::min(kShare, piece.bytes - at));
      is_staged[index] = true;
      if (worker != 0) return;
      while (staged + kShare < piece.bytes && is_staged[staged / kShare]) staged += kShare;
      if (staged - sent >= kPart) send_up_to(staged);
    });
  } else {
    std::memcpy(piece.staged, from, piece.bytes);
  }
  send_up_to(piece.bytes);
}

Staging::Piece Staging::next_piece(size_t done, size_t bytes) {
  if (!memory_) allocate();
  Piece piece{.is_shared = bytes >= kLargeCopy};
  piece.bytes = std::min(piece.is_shared ? kSharedPiece : kLonePiece, bytes - done);
  const size_t rest_of_lap = kCapacity - end_ % kCapacity;
  piece.start = end_ + (piece.bytes > rest_of_lap ? rest_of_lap : 0);
  piece.staged = static_cast<std::byte*>(memory_.get()) + piece.start % kCapacity;
  end_ = piece.start + (piece.bytes + kAlignment - 1) / kAlignment * kAlignment;
  while (!pieces_.empty() && end_ - pieces_.front().start > kCapacity) complete_oldest();
  return piece;
}

void Staging::record_event(Piece& piece) {
  if (spare_events_.empty()) spare_events_.push_back(make_event());
  piece.event = std::move(spare_events_.back());
  spare_events_.pop_back();
  SUBITO_CUDA(cuEventRecord, piece.event.get(), stream_);
}

void Staging::enqueue(Piece piece) {
  if (piece.to != nullptr) ++downloads_;
  pieces_.push_back(std::move(piece));
}

void Staging::complete_oldest() {
  Piece piece = std::move(pieces_.front());
  pieces_.pop_front();
  if (piece.to != nullptr) --downloads_;
  if (landed_ > 0) {
    --landed_;
  } else if (piece.event) {
    SUBITO_CUDA(cuEventSynchronize, piece.event.get());
  } else {
    SUBITO_CUDA(cuStreamSynchronize, stream_);
    landed_ = pieces_.size();
  }
  if (piece.to != nullptr && piece.staged != nullptr)
    std::memcpy(piece.to, piece.staged, piece.bytes);
  if (piece.event) spare_events_.push_back(std::move(piece.event));
}

void Staging::complete_downloads_to(const std::byte* memory, size_t bytes) {
  const auto overlaps = [&](const Piece& it) {
    return it.to != nullptr && it.to < memory + bytes && memory < it.to + it.bytes;
  };
  if (downloads_ > 0 && std::ranges::any_of(pieces_, overlaps)) finish();
}

void Staging::upload(CUdeviceptr to, const std::byte* from, size_t bytes) {
  complete_downloads_to(from, bytes);
  if (needs_no_staging(from, bytes)) {
    if (!read_) read_ = make_event();
    SUBITO_CUDA(cuMemcpyHtoDAsync, to, from, bytes, stream_);
    SUBITO_CUDA(cuEventRecord, read_.get(), stream_);
    is_reading_ = true;
    return;
  }
  for (size_t done = 0; done < bytes;) {
    Piece piece = next_piece(done, bytes);
    send(to + done, from + done, piece);
    if (piece.is_shared) record_event(piece);
    done += piece.bytes;
    enqueue(std::move(piece));
  }
}

void Staging::download(std::byte* to, CUdeviceptr from, size_t bytes, const Tensor& owner) {
  if (needs_no_staging(to, bytes)) {
    complete_downloads_to(to, bytes);
    SUBITO_CUDA(cuMemcpyDtoHAsync, to, from, bytes, stream_);
    return enqueue({.start = end_, .bytes = bytes, .to = to, .owner = owner});
  }
  if (bytes >= kLargeCopy) {
    // The uploads that are still in the ring come earlier on the stream.
    if (downloads_ > 0) finish();
    if (!memory_) allocate();
    download_through({static_cast<std::byte*>(memory_.get()), kCapacity}, {to, bytes}, from,
                     stream_, spare_events_, copiers_);
    landed_ = pieces_.size();
    return;
  }
  for (size_t done = 0; done < bytes;) {
    Piece piece = next_piece(done, bytes);
    piece.to = to + done;
    piece.owner = owner;
    SUBITO_CUDA(cuMemcpyDtoHAsync, piece.staged, from + done, piece.bytes, stream_);
    if (done + piece.bytes < bytes) record_event(piece);
    done += piece.bytes;
    enqueue(std::move(piece));
  }
}

void Staging::await_reads() {
  if (std::exchange(is_reading_, false)) SUBITO_CUDA(cuEventSynchronize, read_.get());
}

void Staging::finish() {
  try {
    // Each download is copied out while the next ones land.
    while (downloads_ > 1) complete_oldest();
    SUBITO_CUDA(cuStreamSynchronize, stream_);
    landed_ = pieces_.size();
    while (!pieces_.empty()) complete_oldest();
  } catch (...) {
    // The callers' memory is not ours to write after their requests have failed.
    pieces_.clear();
    downloads_ = landed_ = 0;
    throw;
  }
  end_ = 0;
  is_reading_ = false;
}

}  // namespace subito::cuda
