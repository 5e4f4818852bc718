#include "cuda/driver/gpu.h"

#include <array>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/os/environment.h"

namespace subito::cuda {
namespace {

constexpr int kOldestArch = 70;

GpuInfo query_info(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    SUBITO_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  SUBITO_CUDA(cuDeviceGetName, name.data(), name.size() - 1, device);
  return {name.data(),
          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0};
}

GpuInfo emulated_info(std::string_view wanted, const GpuInfo& real) {
  int arch = 0;
  if (wanted.starts_with("sm_"))
    std::from_chars(wanted.data() + 3, wanted.data() + wanted.size(), arch);
  GpuInfo info = typical_gpu(arch);
  if (info.arch >= real.arch || info.shared_per_block > real.shared_per_block) {
    fail(ErrorCode::DeviceUnavailable, "SUBITO_CUDA_EMULATE asks for {}, which the {} cannot play",
         wanted, real.name);
  }
  // These decide what is fast, and not what can run.
  info.multiprocessors = real.multiprocessors;
  info.rates = real.rates;
  return info;
}

}  // namespace

Gpu::Gpu(int index) : index_(index) {
  if (index < 0 || index >= count()) {
    fail(ErrorCode::DeviceUnavailable, "CUDA is not usable: there is no GPU {}, of {} in all",
         index, count());
  }
  SUBITO_CUDA(cuDeviceGet, &device_, index);
  SUBITO_CUDA(cuDeviceTotalMem, &total_bytes_, device_);
  info_ = query_info(device_);
  if (info_.arch < kOldestArch) {
    fail(ErrorCode::DeviceUnavailable,
         "CUDA is not usable: the {} has compute capability {}.{}, and Subito needs 7.0",
         info_.name, info_.arch / 10, info_.arch % 10);
  }
  const std::string emulated = environment_variable("SUBITO_CUDA_EMULATE");
  emulating_ = !emulated.empty();
  if (emulating_) info_ = emulated_info(emulated, info_);
}

int Gpu::count() {
  int count = 0;
  SUBITO_CUDA(cuDeviceGetCount, &count);
  return count;
}

const Gpu& Gpu::get(int index) {
  // Never destroyed: sessions and tensors may be released while the process ends.
  static auto* const gpus = new std::map<int, const Gpu*>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const Gpu*& gpu = (*gpus)[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

CUcontext Gpu::context() const {
  std::call_once(retained_, [&] { SUBITO_CUDA(cuDevicePrimaryCtxRetain, &context_, device_); });
  return context_;
}

UseGpu::UseGpu(const Gpu& gpu) {
  driver().cuCtxGetCurrent(&previous_);
  if (previous_ == gpu.context()) {
    previous_ = nullptr;
  } else {
    driver().cuCtxSetCurrent(gpu.context());
  }
  relaxed_.emplace();
}

UseGpu::~UseGpu() {
  relaxed_.reset();
  if (previous_ != nullptr) driver().cuCtxSetCurrent(previous_);
}

Stream make_stream() {
  CUstream stream = nullptr;
  SUBITO_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return Stream(stream);
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().cuStreamIsCapturing(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Event make_event(unsigned flags) {
  CUevent event = nullptr;
  SUBITO_CUDA(cuEventCreate, &event, flags);
  return Event(event);
}

}  // namespace subito::cuda
