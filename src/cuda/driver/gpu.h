#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>

#include "cuda/driver/driver.h"
#include "cuda/driver/gpu_info.h"

namespace subito::cuda {

/// A GPU and its primary context, which PyTorch and the CUDA runtime share with us.
class Gpu {
 public:
  /// Throws `DeviceUnavailable` with the cause. With SUBITO_CUDA_EMULATE=sm_NN, `info` describes
  /// that older card, and its code is run here as PTX.
  static const Gpu& get(int index);

  /// Throws as `get` does.
  static int count();

  int index() const { return index_; }
  const GpuInfo& info() const { return info_; }
  bool is_emulating() const { return emulating_; }
  size_t total_bytes() const { return total_bytes_; }
  /// Made on the first call, and kept until the process ends.
  CUcontext context() const;

 private:
  explicit Gpu(int index);

  int index_;
  CUdevice device_ = 0;
  GpuInfo info_;
  bool emulating_ = false;
  size_t total_bytes_ = 0;
  mutable std::once_flag retained_;
  mutable CUcontext context_ = nullptr;
};

/// Relaxes the thread's capture mode for as long as it lives. Otherwise an allocation, a release or
/// a wait here would invalidate a graph that the host program is capturing anywhere in the process.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes a GPU current on this thread, with a `RelaxedCapture`, and afterwards gives the host
/// program its own back.
class UseGpu {
 public:
  explicit UseGpu(const Gpu& gpu);
  ~UseGpu();
  UseGpu(const UseGpu&) = delete;
  UseGpu& operator=(const UseGpu&) = delete;

 private:
  CUcontext previous_ = nullptr;
  std::optional<RelaxedCapture> relaxed_;
};

/// Owns a handle that the driver's function `Destroy` frees. Errors are dropped: by then the GPU
/// may have failed, or the process be ending.
template <class Handle, auto Destroy>
struct Release {
  void operator()(Handle handle) const {
    const RelaxedCapture relaxed;
    (driver().*Destroy)(handle);
  }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle, Destroy>>;

using Stream = Owned<CUstream, &Driver::cuStreamDestroy>;
using Event = Owned<CUevent, &Driver::cuEventDestroy>;

/// It does not wait for the default stream.
Stream make_stream();
/// Whether work on it would go into a graph, or spoil the capture of one on another stream.
bool is_capturing(CUstream stream);
Event make_event(unsigned flags = CU_EVENT_DISABLE_TIMING);

}  // namespace subito::cuda
