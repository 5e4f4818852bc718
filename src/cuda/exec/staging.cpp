#include "cuda/exec/staging.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/os/cpu_info.h"

namespace subito::cuda {
namespace {

constexpr size_t kCapacity = size_t{8} << 20;
constexpr size_t kAlignment = 256;

/// One core copies several times slower than the bus, so large pieces are shared among a few.
constexpr int kCopyThreads = 4;
constexpr size_t kSharedPiece = size_t{2} << 20;

/// A few pieces, none so small that its call costs more than its bytes.
size_t piece_size(size_t bytes) {
  return bytes >= 2 * kSharedPiece ? kSharedPiece : size_t{256} << 10;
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

void Staging::copy_on_host(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes < kSharedPiece) {
    std::memcpy(to, from, bytes);
    return;
  }
  constexpr size_t kShare = kSharedPiece / 8;
  copiers_.for_each(kSharedPiece / kShare, [&](int64_t share, int /*worker*/) {
    std::memcpy(to + share * kShare, from + share * kShare, kShare);
  });
}

std::byte* Staging::take(size_t bytes) {
  if (!memory_) allocate();
  if (used_ + bytes > kCapacity) finish();
  std::byte* piece = static_cast<std::byte*>(memory_.get()) + used_;
  used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return piece;
}

void Staging::upload(CUdeviceptr to, const std::byte* from, size_t bytes) {
  const auto is_source = [&](const Download& pending) {
    return pending.to < from + bytes && from < pending.to + pending.bytes;
  };
  if (std::ranges::any_of(downloads_, is_source)) finish();
  for (size_t done = 0; done < bytes; done += piece_size(bytes)) {
    const size_t size = std::min(piece_size(bytes), bytes - done);
    std::byte* staged = take(size);
    copy_on_host(staged, from + done, size);
    SUBITO_CUDA(cuMemcpyHtoDAsync, to + done, staged, size, stream_);
  }
}

void Staging::download(std::byte* to, CUdeviceptr from, size_t bytes, const Tensor& owner) {
  for (size_t done = 0; done < bytes; done += piece_size(bytes)) {
    const size_t size = std::min(piece_size(bytes), bytes - done);
    std::byte* staged = take(size);
    SUBITO_CUDA(cuMemcpyDtoHAsync, staged, from + done, size, stream_);
    CUevent landed = nullptr;
    if (done + size < bytes) {
      if (events_used_ == events_.size()) events_.push_back(make_event());
      landed = events_[events_used_++].get();
      SUBITO_CUDA(cuEventRecord, landed, stream_);
    }
    downloads_.push_back({to + done, staged, size, landed, owner});
  }
}

void Staging::finish() {
  const std::vector<Download> downloads = std::exchange(downloads_, {});
  used_ = 0;
  events_used_ = 0;
  bool idle = false;
  for (const Download& download : downloads) {
    if (!idle && download.landed != nullptr) {
      SUBITO_CUDA(cuEventSynchronize, download.landed);
    } else if (!std::exchange(idle, true)) {
      SUBITO_CUDA(cuStreamSynchronize, stream_);
    }
    copy_on_host(download.to, download.staged, download.bytes);
  }
  if (!idle) SUBITO_CUDA(cuStreamSynchronize, stream_);
}

}  // namespace subito::cuda
