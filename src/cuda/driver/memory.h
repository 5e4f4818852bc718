#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "cuda/driver/gpu.h"
#include "runtime/backend.h"

namespace subito::cuda {

/// One session's account of what it holds on a GPU. Copies share the account.
class Budget {
 public:
  /// A `limit` of 0 is none.
  Budget(const Gpu& gpu, size_t limit, std::shared_ptr<Counters> counters)
      : gpu_(&gpu), limit_(limit), counters_(std::move(counters)) {}

  const Gpu& gpu() const { return *gpu_; }
  Counters& counters() const { return *counters_; }

  /// Books `bytes` and calls `allocate`. Throws `OutOfMemory` if the limit or the GPU refuses.
  void take(size_t bytes, const std::function<CUresult()>& allocate) const;
  void release(size_t bytes) const { counters_->device_bytes -= static_cast<int64_t>(bytes); }

 private:
  const Gpu* gpu_;
  size_t limit_;
  std::shared_ptr<Counters> counters_;
};

/// One allocation. Freeing it waits for the work that may use it.
class DeviceMemory {
 public:
  DeviceMemory(Budget budget, size_t bytes);
  ~DeviceMemory();
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;

  CUdeviceptr address() const { return address_; }
  size_t size() const { return bytes_; }

 private:
  Budget budget_;
  size_t bytes_;
  CUdeviceptr address_ = 0;
};

/// One stream's scratch memory. It moves when it grows.
class Arena {
 public:
  Arena(Budget budget, CUstream stream) : budget_(std::move(budget)), stream_(stream) {}

  CUdeviceptr base() const { return block_ ? block_->address() : 0; }
  size_t size() const { return block_ ? block_->size() : 0; }
  /// Makes sure of at least `bytes`, and tells whether it had to grow.
  bool reserve(size_t bytes);
  /// Gives the memory back, once the stream has done with it.
  void release();
  /// A graph of the host program's has the present addresses, so they stay valid to the end.
  void pin() { pinned_.insert(block_); }

 private:
  Budget budget_;
  CUstream stream_;
  std::shared_ptr<DeviceMemory> block_;
  std::set<std::shared_ptr<DeviceMemory>> pinned_;
};

/// Tensors for one stream. A dropped tensor's memory is used again without waiting, since whatever
/// still uses it is earlier on that stream. Tensors keep the pool alive.
class TensorPool : public std::enable_shared_from_this<TensorPool> {
 public:
  explicit TensorPool(Budget budget) : budget_(std::move(budget)) {}

  Tensor allocate(DType dtype, std::vector<int64_t> shape);
  bool owns(const Tensor& tensor) const;
  /// Frees the memory that no tensor has.
  void trim();

 private:
  std::unique_ptr<DeviceMemory> take(size_t bytes);
  void release(CUdeviceptr address);

  Budget budget_;
  mutable std::mutex mutex_;
  std::map<CUdeviceptr, std::unique_ptr<DeviceMemory>> lent_;
  std::multimap<size_t, std::unique_ptr<DeviceMemory>> spare_;
  size_t spare_bytes_ = 0;
};

/// Page-locked host memory, which kernels can also address.
using PinnedMemory = Owned<void*, &Driver::cuMemFreeHost>;
PinnedMemory allocate_pinned(size_t bytes);
/// Whether host memory lies in one page-locked allocation, of anyone's.
bool is_pinned(const std::byte* memory, size_t bytes);

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(*-no-int-to-ptr)
}

/// Throws if the tensor's size overflows.
size_t byte_size(DType dtype, const std::vector<int64_t>& shape);

}  // namespace subito::cuda
