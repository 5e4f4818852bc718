#include "subito/device.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/disk_cache.h"
#include "base/dtype.h"
#include "base/error.h"
#include "cuda/backend.h"

namespace subito {
namespace {

/// Permissions do not tell of a full disk or a read-only mount, so it writes and reads back.
Finding inspect_cache() {
  DiskCache cache({});
  const auto stamp = std::to_string(std::chrono::system_clock::now().time_since_epoch().count());
  cache.write("diagnosis", stamp);
  const std::optional<std::string> kept = cache.read("diagnosis");
  // Another process may have been diagnosing too.
  if (kept && *kept >= stamp) return {.name = "cache", .details = "writable", .path = cache.root()};
  return {.name = "cache",
          .state = Finding::State::Optional,
          .path = cache.root(),
          .problem = fmt::format("{}, so each process compiles its GPU kernels again",
                                 cache.root().empty()
                                     ? "HOME is not set"
                                     : "it cannot be written, or another user could write to it"),
          .remedy = "mkdir -m 700 subito-cache && export SUBITO_CACHE_DIR=$PWD/subito-cache"};
}

}  // namespace

std::optional<std::string> why_cuda_is_unusable(int device_index) {
  return cuda::why_unusable(device_index);
}

std::optional<std::string> why_cuda_is_missing() { return cuda::why_missing(); }

void prefer_library_folders(std::vector<std::filesystem::path> folders) {
  cuda::prefer_library_folders(std::move(folders));
}

std::vector<Finding> diagnose() {
  std::vector<Finding> findings = cuda::diagnose();
  findings.push_back(inspect_cache());
  return findings;
}

Tensor allocate(DType dtype, std::vector<int64_t> shape, Device device) {
  if (device.kind == DeviceKind::Cpu) return {dtype, std::move(shape)};
  if (dtype == DType::String) fail(ErrorCode::InvalidArgument, "strings cannot be on a GPU");
  return cuda::allocate(dtype, std::move(shape), device.index);
}

Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int device_index) {
  if (dtype == DType::String || cuda::why_unusable(device_index)) return {dtype, std::move(shape)};
  return cuda::allocate_pinned(dtype, std::move(shape), device_index);
}

void copy(const Tensor& from, const Tensor& to) {
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    fail(ErrorCode::InvalidArgument, "cannot copy {}{} into {}{}", to_string(from.dtype()),
         to_string(from.shape()), to_string(to.dtype()), to_string(to.shape()));
  }
  if (from.size() == 0) return;
  if (from.dtype() == DType::String) {
    std::ranges::copy(from.values<std::string>(), to.values<std::string>().begin());
  } else if (from.device().kind == DeviceKind::Cpu && to.device().kind == DeviceKind::Cpu) {
    std::memmove(to.data(), from.data(), from.byte_size());
  } else {
    cuda::copy(from, to);
  }
}

void synchronize(Device device, std::optional<void*> stream) {
  if (device.kind == DeviceKind::Cuda) cuda::synchronize(device.index, stream);
}

void wait_for_runs(Device device, std::optional<void*> stream) {
  if (device.kind == DeviceKind::Cuda) cuda::wait_for_runs(device.index, stream);
}

}  // namespace subito
