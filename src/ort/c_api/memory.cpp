#include <algorithm>
#include <bit>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"
#include "subito/device.h"

/// Subito plans its own memory, so an arena's settings are accepted and dropped.
struct OrtArenaCfg {};

subito::Device OrtMemoryInfo::device() const {
  return name == std::string_view("Cuda") ? subito::Device::cuda(id) : subito::Device::cpu();
}

OrtMemoryInfo OrtMemoryInfo::of(subito::Device device) {
  return {.name = device.kind == subito::DeviceKind::Cuda ? "Cuda" : "Cpu", .id = device.index};
}

namespace subito::ort {
namespace {

/// Throws if the shape is not one that a tensor can have.
size_t bytes_of(DType dtype, const std::vector<int64_t>& shape) {
  static std::max_align_t somewhere;
  return Tensor::wrap(dtype, shape, &somewhere).byte_size();
}

/// The memory of an allocator. Its tensors may outlive the allocator, and keep this.
///
/// Small GPU blocks are used again, as in ONNX Runtime's arena: a decoding loop makes and drops a
/// few tensors for each token, and the driver waits for the GPU when it frees one. So are pinned
/// blocks, which take longer to lock than to copy.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  explicit Pool(const OrtMemoryInfo& memory)
      : device_(memory.device()),
        pinned_for_(memory.name == std::string_view("CudaPinned") ? std::optional(memory.id)
                                                                  : std::nullopt) {}

  Tensor tensor(DType dtype, std::vector<int64_t> shape) {
    if (dtype == DType::String) return allocate(dtype, std::move(shape), device_);
    const Tensor block = take(bytes_of(dtype, shape));
    const auto release = [self = shared_from_this(), block](void*) { self->put_back(block); };
    return Tensor::wrap(dtype, std::move(shape), block.data(), device_,
                        std::shared_ptr<void>(block.data(), release));
  }

  OrtKeyValuePairs::Entries report() {
    const std::scoped_lock lock(mutex_);
    return {{"Limit", "-1"},
            {"InUse", std::to_string(in_use_)},
            {"TotalAllocated", std::to_string(in_use_ + spare_bytes_)},
            {"MaxInUse", std::to_string(most_in_use_)},
            {"NumAllocs", std::to_string(allocations_)},
            {"NumReserves", "0"},
            {"NumArenaExtensions", "0"},
            {"NumArenaShrinkages", "0"},
            {"MaxAllocSize", std::to_string(largest_)}};
  }

 private:
  static constexpr size_t kLargestSpare = size_t{4} << 20;
  static constexpr int64_t kSpareBytes = int64_t{64} << 20;

  bool is_reused(size_t bytes) const {
    return pinned_for_ ? std::cmp_less_equal(bytes, kSpareBytes)
                       : device_.kind == DeviceKind::Cuda && bytes <= kLargestSpare;
  }

  Tensor new_block(int64_t size) const {
    return pinned_for_ ? allocate_pinned(DType::UInt8, {size}, *pinned_for_)
                       : allocate(DType::UInt8, {size}, device_);
  }

  Tensor take(size_t bytes) {
    const auto size = static_cast<int64_t>(is_reused(bytes) ? std::bit_ceil(bytes) : bytes);
    const std::scoped_lock lock(mutex_);
    const auto spare = spares_.extract(size);
    Tensor block = spare ? spare.mapped() : new_block(size);
    if (spare) spare_bytes_ -= size;
    in_use_ += size;
    most_in_use_ = std::max(most_in_use_, in_use_);
    largest_ = std::max(largest_, size);
    ++allocations_;
    return block;
  }

  void put_back(const Tensor& block) {
    const std::scoped_lock lock(mutex_);
    in_use_ -= block.size();
    if (!is_reused(block.byte_size()) || spare_bytes_ + block.size() > kSpareBytes) return;
    spares_.emplace(block.size(), block);
    spare_bytes_ += block.size();
  }

  const Device device_;
  const std::optional<int> pinned_for_;  ///< The GPU, if this is pinned memory.
  std::mutex mutex_;
  std::multimap<int64_t, Tensor> spares_;
  int64_t spare_bytes_ = 0;
  int64_t in_use_ = 0;
  int64_t most_in_use_ = 0;
  int64_t largest_ = 0;
  int64_t allocations_ = 0;
};

/// The first version of `OrtAllocator` that has `GetStats`.
constexpr uint32_t kAllocatorVersion = 23;

class Allocator : public OrtAllocator {
 public:
  explicit Allocator(const OrtMemoryInfo& memory)
      : OrtAllocator{kAllocatorVersion, &alloc, &free, &info, &alloc, &stats, nullptr},
        memory_(memory) {}

  static bool is_ours(const OrtAllocator* allocator) { return allocator->Alloc == &alloc; }

  Tensor tensor(DType dtype, std::vector<int64_t> shape) const {
    return pool_->tensor(dtype, std::move(shape));
  }

 private:
  /// A block may outlive the allocator that gave it, so they are the process's.
  struct Blocks {
    std::mutex mutex;
    std::unordered_map<void*, Tensor> by_address;
  };
  static Blocks& blocks() {
    static auto* const all = new Blocks;
    return *all;
  }

  static void* alloc(OrtAllocator* base, size_t size) noexcept {
    if (size == 0) return nullptr;
    try {
      const Tensor block =
          static_cast<Allocator*>(base)->tensor(DType::UInt8, {static_cast<int64_t>(size)});
      const std::scoped_lock lock(blocks().mutex);
      return blocks().by_address.emplace(block.data(), block).first->first;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  static void free(OrtAllocator* /*base*/, void* memory) noexcept {
    std::unique_lock lock(blocks().mutex);
    const auto block = blocks().by_address.extract(memory);
    lock.unlock();
  }

  static const OrtMemoryInfo* info(const OrtAllocator* base) noexcept {
    return &static_cast<const Allocator*>(base)->memory_;
  }

  static OrtStatus* stats(const OrtAllocator* base, OrtKeyValuePairs** out) noexcept {
    return status_of(
        [&] { *out = new OrtKeyValuePairs(static_cast<const Allocator*>(base)->pool_->report()); });
  }

  const OrtMemoryInfo memory_;
  const std::shared_ptr<Pool> pool_ = std::make_shared<Pool>(memory_);
};

/// Never destroyed: clients free through them from their own static destructors.
struct SharedAllocators {
  std::mutex mutex;
  std::map<std::pair<std::string_view, int>, Allocator> by_memory;
};

SharedAllocators& shared_allocators() {
  static auto* const all = new SharedAllocators;
  return *all;
}

bool is_shared(const OrtAllocator* allocator) {
  const std::scoped_lock lock(shared_allocators().mutex);
  return std::ranges::any_of(shared_allocators().by_memory,
                             [&](const auto& entry) { return &entry.second == allocator; });
}

/// Our own copy of a kind of memory's name.
const char* known_name(std::string_view name) {
  for (const char* known : {"Cpu", "Cuda", "CudaPinned"}) {
    if (name == known) return known;
  }
  reject("Subito has no memory named \"{}\", only Cpu, Cuda and CudaPinned", name);
}

void define_memory_info(Table& api) {
  using enum Slot;
  api.define<CreateMemoryInfo>([](const char* name, OrtAllocatorType allocator, int id,
                                  OrtMemType memory, OrtMemoryInfo** out) {
    *out = new OrtMemoryInfo{known_name(required(name, "the name")), allocator, id, memory};
  });
  api.define<CreateCpuMemoryInfo>(
      [](OrtAllocatorType allocator, OrtMemType memory, OrtMemoryInfo** out) {
        *out = new OrtMemoryInfo{"Cpu", allocator, 0, memory};
      });
  api.define<CreateMemoryInfo_V2>([](const char*, OrtMemoryInfoDeviceType type, uint32_t vendor,
                                     int32_t id, OrtDeviceMemoryType memory, size_t,
                                     OrtAllocatorType allocator, OrtMemoryInfo** out) {
    if (type == OrtMemoryInfoDeviceType_CPU) {
      *out = new OrtMemoryInfo{"Cpu", allocator};
    } else if (type != OrtMemoryInfoDeviceType_GPU || vendor != kNvidia) {
      reject("Subito has memory on the CPU and on NVIDIA's GPUs only");
    } else if (memory == OrtDeviceMemoryType_HOST_ACCESSIBLE) {
      *out = new OrtMemoryInfo{"CudaPinned", allocator, id, OrtMemTypeCPUOutput};
    } else {
      *out = new OrtMemoryInfo{"Cuda", allocator, id};
    }
  });
  api.define_plain<MemoryInfoGetDeviceMemType>([](const OrtMemoryInfo* it) {
    return it->name == std::string_view("CudaPinned") ? OrtDeviceMemoryType_HOST_ACCESSIBLE
                                                      : OrtDeviceMemoryType_DEFAULT;
  });
  api.define_plain<MemoryInfoGetVendorId>(
      [](const OrtMemoryInfo* it) { return it->name == std::string_view("Cpu") ? 0 : kNvidia; });
  api.define_release<ReleaseMemoryInfo, OrtMemoryInfo>();
  api.define<CompareMemoryInfo>([](const OrtMemoryInfo* a, const OrtMemoryInfo* b, int* out) {
    const auto fields = [](const OrtMemoryInfo& it) {
      return std::tuple(std::string_view(it.name), it.allocator_type, it.id, it.memory_type);
    };
    *out = fields(*a) == fields(*b) ? 0 : -1;
  });
  api.define<MemoryInfoGetName>([](const OrtMemoryInfo* it, const char** out) { *out = it->name; });
  api.define<MemoryInfoGetId>([](const OrtMemoryInfo* it, int* out) { *out = it->id; });
  api.define<MemoryInfoGetMemType>(
      [](const OrtMemoryInfo* it, OrtMemType* out) { *out = it->memory_type; });
  api.define<MemoryInfoGetType>(
      [](const OrtMemoryInfo* it, OrtAllocatorType* out) { *out = it->allocator_type; });
  api.define_plain<MemoryInfoGetDeviceType>(
      [](const OrtMemoryInfo* it, OrtMemoryInfoDeviceType* out) {
        *out = it->device().kind == DeviceKind::Cuda ? OrtMemoryInfoDeviceType_GPU
                                                     : OrtMemoryInfoDeviceType_CPU;
      });
}

void define_allocators(Table& api) {
  using enum Slot;
  api.define<GetAllocatorWithDefaultOptions>(
      [](OrtAllocator** out) { *out = shared_allocator({}); });
  api.define<CreateAllocator>(
      [](const OrtSession* session, const OrtMemoryInfo* memory, OrtAllocator** out) {
        const Device device = memory->device();
        if (device != Device::cpu() && device != session->model().device()) {
          reject("the session runs on {}, so it has no allocator for {}",
                 to_string(session->model().device()), to_string(device));
        }
        *out = new Allocator(*memory);
      });
  api.define_plain<ReleaseAllocator>([](OrtAllocator* allocator) {
    if (!is_shared(allocator)) delete static_cast<Allocator*>(allocator);
  });
  api.define<GetSharedAllocator>([](OrtEnv*, const OrtMemoryInfo* memory, OrtAllocator** out) {
    *out = shared_allocator(*required(memory, "the memory info"));
  });
  api.define<AllocatorGetStats>([](const OrtAllocator* it, OrtKeyValuePairs** out) {
    if (it->version >= kAllocatorVersion && it->GetStats) {
      return throw_if_failed(it->GetStats(it, out));
    }
    *out = new OrtKeyValuePairs;
  });
  api.define<AllocatorAlloc>(
      [](OrtAllocator* it, size_t size, void** out) { *out = allocate_bytes(it, size); });
  api.define<AllocatorFree>([](OrtAllocator* it, void* memory) { it->Free(it, memory); });
  api.define<AllocatorGetInfo>(
      [](const OrtAllocator* it, const OrtMemoryInfo** out) { *out = it->Info(it); });
}

void define_arenas(Table& api) {
  using enum Slot;
  api.define<CreateArenaCfg>(
      [](size_t, int, int, int, OrtArenaCfg** out) { *out = new OrtArenaCfg; });
  api.define<CreateArenaCfgV2>(
      [](const char* const*, const size_t*, size_t, OrtArenaCfg** out) { *out = new OrtArenaCfg; });
  api.define_release<ReleaseArenaCfg, OrtArenaCfg>();
  api.ignore<CreateAndRegisterAllocator, OrtEnv*, const OrtMemoryInfo*, const OrtArenaCfg*>();
  api.ignore<CreateAndRegisterAllocatorV2, OrtEnv*, const char*, const OrtMemoryInfo*,
             const OrtArenaCfg*, const char* const*, const char* const*, size_t>();
  api.ignore<RegisterAllocator, OrtEnv*, OrtAllocator*>();
  api.ignore<UnregisterAllocator, OrtEnv*, const OrtMemoryInfo*>();
}

}  // namespace

OrtAllocator* shared_allocator(const OrtMemoryInfo& memory) {
  const std::scoped_lock lock(shared_allocators().mutex);
  return &shared_allocators().by_memory.try_emplace({memory.name, memory.id}, memory).first->second;
}

OrtAllocator* new_allocator(const OrtMemoryInfo& memory) { return new Allocator(memory); }

Tensor copy_tensor(const Tensor& tensor, OrtAllocator* allocator) {
  Tensor duplicate = allocate_tensor(allocator, tensor.dtype(), tensor.shape());
  copy(tensor, duplicate);
  return duplicate;
}

void write_text(std::string_view text, char* out, size_t* size) {
  const size_t room = std::exchange(*size, text.size() + 1);
  if (!out) return;
  if (room < *size) reject("the text needs {} bytes, but the buffer has {}", *size, room);
  out[text.copy(out, text.size())] = '\0';
}

void* allocate_bytes(OrtAllocator* allocator, size_t size) {
  void* memory = required(allocator, "the allocator")->Alloc(allocator, size);
  if (!memory && size > 0) {
    throw Error(ErrorCode::OutOfMemory, fmt::format("the allocator has no {} bytes", size));
  }
  return memory;
}

char* copy_string(std::string_view text, OrtAllocator* allocator) {
  char* copy = allocate_array<char>(allocator, text.size() + 1);
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

Tensor allocate_tensor(OrtAllocator* allocator, DType dtype, std::vector<int64_t> shape) {
  const Device device = required(allocator, "the allocator")->Info(allocator)->device();
  // The tensor then does not depend on the allocator, which clients often release first.
  if (Allocator::is_ours(allocator)) {
    return static_cast<Allocator*>(allocator)->tensor(dtype, std::move(shape));
  }
  if (dtype == DType::String) return allocate(dtype, std::move(shape), device);
  void* data = allocate_bytes(allocator, bytes_of(dtype, shape));
  return Tensor::wrap(dtype, std::move(shape), data, device, freed_by(allocator, data));
}

std::shared_ptr<const void> freed_by(OrtAllocator* allocator, void* data) {
  return std::shared_ptr<void>(data, [allocator](void* it) { allocator->Free(allocator, it); });
}

void define_memory(Table& api) {
  define_memory_info(api);
  define_allocators(api);
  define_arenas(api);
}

}  // namespace subito::ort
