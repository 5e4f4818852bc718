#include <mutex>
#include <tuple>
#include <unordered_map>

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

/// An allocator of ours. It has `OrtAllocator`'s first version.
class Allocator : public OrtAllocator {
 public:
  explicit Allocator(const OrtMemoryInfo& memory)
      : OrtAllocator{1, &alloc, &free, &info}, memory_(memory) {}

  static bool is_ours(const OrtAllocator* allocator) { return allocator->Alloc == &alloc; }

 private:
  static constexpr std::align_val_t kAlignment{64};

  static void* alloc(OrtAllocator* base, size_t size) noexcept {
    auto& self = static_cast<Allocator&>(*base);
    const Device device = self.memory_.device();
    if (size == 0) return nullptr;
    if (device.kind == DeviceKind::Cpu) return operator new(size, kAlignment, std::nothrow);
    try {
      const Tensor block = allocate(DType::UInt8, {static_cast<int64_t>(size)}, device);
      const std::scoped_lock lock(self.mutex_);
      return self.gpu_blocks_.emplace(block.data(), block).first->first;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  static void free(OrtAllocator* base, void* memory) noexcept {
    auto& self = static_cast<Allocator&>(*base);
    if (self.memory_.device().kind == DeviceKind::Cpu) return operator delete(memory, kAlignment);
    const std::scoped_lock lock(self.mutex_);
    self.gpu_blocks_.erase(memory);
  }

  static const OrtMemoryInfo* info(const OrtAllocator* base) noexcept {
    return &static_cast<const Allocator*>(base)->memory_;
  }

  const OrtMemoryInfo memory_;
  std::mutex mutex_;
  std::unordered_map<void*, Tensor> gpu_blocks_;
};

/// Never destroyed: clients free through it from their own static destructors.
OrtAllocator* default_allocator() {
  static auto* const allocator = new Allocator({});
  return allocator;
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
      [](OrtAllocator** out) { *out = default_allocator(); });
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
    if (allocator != default_allocator()) delete static_cast<Allocator*>(allocator);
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
}

}  // namespace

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
  if (Allocator::is_ours(allocator) || dtype == DType::String) {
    return allocate(dtype, std::move(shape), device);
  }
  void* data = allocate_bytes(allocator, Tensor::wrap(dtype, shape, nullptr).byte_size());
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
