#include "cuda/driver/memory.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"

namespace subito::cuda {
namespace {

size_t round_up_bytes(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

void Budget::take(size_t bytes, const std::function<CUresult()>& allocate) const {
  const auto held =
      static_cast<size_t>(counters_->device_bytes.fetch_add(static_cast<int64_t>(bytes)));
  const bool allowed = limit_ == 0 || held + bytes <= limit_;
  const CUresult result = allowed ? allocate() : CUDA_ERROR_OUT_OF_MEMORY;
  if (result == CUDA_SUCCESS) return;
  release(bytes);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) fail_driver_call(result, "an allocation");
  fail(ErrorCode::OutOfMemory,
       "out of GPU memory: the session holds {:.1f} MiB and needs {:.1f} MiB more, {}",
       mebibytes(held), mebibytes(bytes),
       allowed ? (gpu().info().shares_host_memory
                      ? "which the memory that it shares with the host does not have free"
                      : "which the GPU does not have free")
               : fmt::format("past its limit of {:.1f} MiB (gpu_mem_limit)", mebibytes(limit_)));
}

DeviceMemory::DeviceMemory(Budget budget, size_t bytes)
    : budget_(std::move(budget)), bytes_(std::max<size_t>(bytes, 1)) {
  const UseGpu use(budget_.gpu());
  budget_.take(bytes_, [&] { return driver().cuMemAlloc(&address_, bytes_); });
}

DeviceMemory::~DeviceMemory() {
  const UseGpu use(budget_.gpu());
  driver().cuMemFree(address_);
  budget_.release(bytes_);
}

void Arena::release() {
  if (block_ && !pinned_.contains(block_)) {
    SUBITO_CUDA(cuStreamSynchronize, stream_);
  }
  block_.reset();
}

bool Arena::reserve(size_t bytes) {
  if (block_ && bytes <= block_->size()) return false;
  // Some headroom, so that slowly rising sizes do not grow it every time.
  constexpr size_t kMostHeadroom = size_t{32} << 20;
  constexpr size_t kPage = size_t{2} << 20;
  const size_t roomy = std::max<size_t>(bytes + std::min(bytes / 2, kMostHeadroom), 1);
  // What is pending on a captured stream cannot be waited for.
  if (is_capturing(stream_)) pin();
  release();
  try {
    block_ = std::make_shared<DeviceMemory>(budget_, round_up_bytes(roomy, kPage));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory) throw;
    block_ = std::make_shared<DeviceMemory>(budget_, bytes);
  }
  return true;
}

Tensor TensorPool::allocate(DType dtype, std::vector<int64_t> shape) {
  std::unique_ptr<DeviceMemory> memory = take(byte_size(dtype, shape));
  const CUdeviceptr address = memory->address();
  {
    const std::scoped_lock lock(mutex_);
    lent_.emplace(address, std::move(memory));
  }
  std::shared_ptr<void> owner(pointer_to(address), [pool = shared_from_this()](void* data) {
    pool->release(address_of(data));
  });
  return Tensor::wrap(dtype, std::move(shape), pointer_to(address),
                      Device::cuda(budget_.gpu().index()), std::move(owner));
}

std::unique_ptr<DeviceMemory> TensorPool::take(size_t bytes) {
  constexpr size_t kSmallest = 4096;
  constexpr size_t kHarmlessWaste = size_t{16} << 20;
  {
    const std::scoped_lock lock(mutex_);
    const auto fit = spare_.lower_bound(bytes);
    if (fit != spare_.end() && fit->first <= 2 * bytes + kHarmlessWaste) {
      spare_bytes_ -= fit->first;
      return std::move(spare_.extract(fit).mapped());
    }
  }
  ++budget_.counters().allocations;
  try {
    // Four sizes to each doubling, so that a block also serves the sizes near this one.
    const size_t size_class =
        round_up_bytes(std::max(bytes, kSmallest), std::bit_floor(bytes | kSmallest) / 4);
    return std::make_unique<DeviceMemory>(budget_, size_class);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory) throw;
    trim();
    return std::make_unique<DeviceMemory>(budget_, bytes);
  }
}

void TensorPool::release(CUdeviceptr address) {
  constexpr size_t kMostSpareBytes = size_t{1} << 30;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<DeviceMemory> memory = std::move(lent_.extract(address).mapped());
  // The smallest go first: where sizes rise, those are the ones that nothing will fit again.
  while (!spare_.empty() && spare_bytes_ > kMostSpareBytes) {
    spare_bytes_ -= spare_.begin()->first;
    spare_.erase(spare_.begin());
  }
  const size_t bytes = memory->size();
  spare_bytes_ += bytes;
  spare_.emplace(bytes, std::move(memory));
}

bool TensorPool::owns(const Tensor& tensor) const {
  const std::scoped_lock lock(mutex_);
  auto after = lent_.upper_bound(address_of(tensor.data()));
  if (after == lent_.begin()) return false;
  --after;
  return address_of(tensor.data()) < after->first + after->second->size();
}

void TensorPool::trim() {
  const std::scoped_lock lock(mutex_);
  spare_.clear();
  spare_bytes_ = 0;
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  SUBITO_CUDA(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE);
  return PinnedMemory(memory);
}

bool is_pinned(const std::byte* memory, size_t bytes) {
  const auto allocation_of = [](const std::byte* byte) {
    std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_BUFFER_ID};
    unsigned type = 0;
    uint64_t id = 0;
    std::array<void*, 2> answers{&type, &id};
    SUBITO_CUDA(cuPointerGetAttributes, asked.size(), asked.data(), answers.data(),
                address_of(byte));
    return type == CU_MEMORYTYPE_HOST ? std::optional(id) : std::nullopt;
  };
  const std::optional<uint64_t> first = allocation_of(memory);
  return first && first == allocation_of(memory + bytes - 1);
}

size_t byte_size(DType dtype, const std::vector<int64_t>& shape) {
  if (dtype == DType::String) fail(ErrorCode::InvalidArgument, "strings cannot be on a GPU");
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidArgument, "the shape {} has a negative size", to_string(shape));
  }
  return static_cast<size_t>(
      checked_mul(checked_product(shape), static_cast<int64_t>(element_size(dtype))));
}

}  // namespace subito::cuda
