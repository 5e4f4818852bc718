// The devices that a client can ask about, and the ways to choose one without naming a provider.

#include <algorithm>
#include <mutex>
#include <set>

#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"
#include "subito/device.h"

struct OrtHardwareDevice {
  subito::Device device;
  OrtKeyValuePairs metadata{};

  bool is_gpu() const { return device.kind == subito::DeviceKind::Cuda; }
};

/// Each device has one provider.
struct OrtEpDevice {
  explicit OrtEpDevice(subito::Device device)
      : hardware{device}, memory(OrtMemoryInfo::of(device)) {
    if (hardware.is_gpu()) options.set("device_id", std::to_string(device.index).c_str());
  }

  subito::ort::Provider provider() const { return {name(), options.entries()}; }
  const char* name() const {
    return hardware.is_gpu() ? subito::ort::kCudaProvider : subito::ort::kCpuProvider;
  }

  OrtHardwareDevice hardware;
  OrtMemoryInfo memory;
  OrtMemoryInfo pinned{"CudaPinned", OrtDeviceAllocator, memory.id, OrtMemTypeCPUOutput};
  OrtKeyValuePairs options;
};

namespace subito::ort {
namespace {

using Devices = std::vector<const OrtEpDevice*>;
using Strings = const char* const*;

const Devices& cpu_only() {
  static const auto* const devices = new Devices{new OrtEpDevice(Device::cpu())};
  return *devices;
}

/// The usable GPUs, then the CPU. This starts CUDA.
const Devices& all_devices() {
  static const Devices* const devices = [] {
    auto* found = new Devices;
    for (int index = 0; !why_cuda_is_unusable(index); ++index) {
      found->push_back(new OrtEpDevice(Device::cuda(index)));
    }
    found->push_back(cpu_only().front());
    return found;
  }();
  return *devices;
}

const OrtEpDevice* ep_device(Device device) {
  if (device.kind == DeviceKind::Cpu) return cpu_only().front();
  const auto found = std::ranges::find(all_devices(), device,
                                       [](const OrtEpDevice* it) { return it->hardware.device; });
  return found != all_devices().end() ? *found : nullptr;
}

/// ONNX Runtime lists GPUs once its CUDA provider is registered as a plug-in. Clients that find
/// them unasked take them for such a plug-in's.
struct PlugIns {
  std::mutex mutex;
  std::set<std::string> names;
};

PlugIns& plug_ins() {
  static auto* const registered = new PlugIns;
  return *registered;
}

void define_listing(Table& api) {
  using enum Slot;
  api.define<GetEpDevices>([](const OrtEnv*, const OrtEpDevice* const** out, size_t* count) {
    const std::scoped_lock lock(plug_ins().mutex);
    const Devices& devices = plug_ins().names.empty() ? cpu_only() : all_devices();
    *out = devices.data();
    *count = devices.size();
  });
  api.define<RegisterExecutionProviderLibrary>([](OrtEnv*, const char* name, const PathChar* path) {
    const std::string file = std::filesystem::path(required(path, "the path")).filename().string();
    if (file.find("onnxruntime_providers_cuda") == std::string::npos) {
      throw Error(ErrorCode::NotImplemented,
                  fmt::format("Subito loads no plug-in providers, such as {}", file));
    }
    require_cuda({});
    const std::scoped_lock lock(plug_ins().mutex);
    plug_ins().names.insert(required(name, "the name"));
  });
  api.define<UnregisterExecutionProviderLibrary>([](OrtEnv*, const char* name) {
    const std::scoped_lock lock(plug_ins().mutex);
    if (plug_ins().names.erase(required(name, "the name")) == 0) {
      reject("no provider is registered as \"{}\"", name);
    }
  });
  api.define<GetNumHardwareDevices>(
      [](const OrtEnv*, size_t* count) { *count = all_devices().size(); });
  api.define<GetHardwareDevices>([](const OrtEnv*, const OrtHardwareDevice** out, size_t room) {
    if (room < all_devices().size()) reject("there are {} devices", all_devices().size());
    for (const OrtEpDevice* device : all_devices()) *out++ = &device->hardware;
  });
}

void define_properties(Table& api) {
  using enum Slot;
  using Hardware = const OrtHardwareDevice*;
  using Self = const OrtEpDevice*;
  api.define_plain<HardwareDevice_Type>([](Hardware it) {
    return it->is_gpu() ? OrtHardwareDeviceType_GPU : OrtHardwareDeviceType_CPU;
  });
  api.define_plain<HardwareDevice_VendorId>([](Hardware it) { return it->is_gpu() ? kNvidia : 0; });
  api.define_plain<HardwareDevice_Vendor>(
      [](Hardware it) -> const char* { return it->is_gpu() ? "NVIDIA" : ""; });
  api.define_plain<HardwareDevice_DeviceId>(
      [](Hardware it) { return static_cast<uint32_t>(it->device.index); });
  api.define_plain<HardwareDevice_Metadata>([](Hardware it) { return &it->metadata; });
  api.define_plain<EpDevice_EpName>([](Self it) { return it->name(); });
  api.define_plain<EpDevice_EpVendor>([](Self) { return "Subito"; });
  api.define_plain<EpDevice_EpMetadata>([](Self it) { return &it->hardware.metadata; });
  api.define_plain<EpDevice_EpOptions>([](Self it) { return &it->options; });
  api.define_plain<EpDevice_Device>([](Self it) { return &it->hardware; });
  api.define_plain<EpDevice_MemoryInfo>([](Self it, OrtDeviceMemoryType type) {
    if (type == OrtDeviceMemoryType_DEFAULT) return &it->memory;
    return it->hardware.is_gpu() ? &it->pinned : nullptr;
  });
  api.define<CreateSharedAllocator>([](OrtEnv*, Self it, OrtDeviceMemoryType type, OrtAllocatorType,
                                       const OrtKeyValuePairs*, OrtAllocator** out) {
    if (out) *out = shared_allocator(type == OrtDeviceMemoryType_DEFAULT ? it->memory : it->pinned);
  });
  api.ignore<ReleaseSharedAllocator, OrtEnv*, Self, OrtDeviceMemoryType>();
}

void define_choices(Table& api) {
  using enum Slot;
  using Options = OrtSessionOptions;
  api.define<SessionOptionsAppendExecutionProvider_V2>(
      [](Options* it, OrtEnv*, const OrtEpDevice* const* devices, size_t device_count, Strings keys,
         Strings values, size_t count) {
        if (device_count == 0) reject("no device is given");
        Provider provider = required(devices[0], "the device")->provider();
        // A plug-in has no other way to be given a stream.
        const auto stream = it->config.entries.find("user_compute_stream");
        if (provider.name == kCudaProvider && stream != it->config.entries.end()) {
          provider.options.insert(*stream);
        }
        update_provider(provider, keys, values, count);
        it->config.providers.push_back(std::move(provider));
      });
  api.define<SessionOptionsSetEpSelectionPolicy>(
      [](Options* it, OrtExecutionProviderDevicePolicy policy) {
        it->choose_provider = [policy] {
          return (prefers_gpu(policy) ? all_devices() : cpu_only()).front()->provider();
        };
      });
  api.define<SessionOptionsSetEpSelectionPolicyDelegate>(
      [](Options* it, EpSelectionDelegate delegate, void* state) {
        it->choose_provider = [delegate = required(delegate, "the delegate"), state] {
          Devices offered = all_devices();
          std::array<const OrtEpDevice*, 8> chosen{};
          size_t count = 0;
          const OrtKeyValuePairs nothing;
          throw_if_failed(delegate(offered.data(), offered.size(), &nothing, &nothing,
                                   chosen.data(), chosen.size(), &count, state));
          if (count == 0) reject("the selection delegate chose no device");
          return required(chosen[0], "the chosen device")->provider();
        };
      });
}

/// The two functions that tell where a session wants its inputs, or makes its outputs.
template <auto list, Slot memory_slot, Slot device_slot>
void define_placement(Table& api) {
  static constexpr auto kDevices = [](const OrtSession* session, size_t count) {
    const std::vector<ValueInfo>& infos = (session->model().*list)();
    if (count != infos.size()) reject("the model has {} of them, not {}", infos.size(), count);
    Devices devices;
    for (const ValueInfo& info : infos) {
      devices.push_back(
          ep_device(info.dtype == DType::String ? Device::cpu() : session->model().device()));
    }
    return devices;
  };
  api.define<memory_slot>([](const OrtSession* it, const OrtMemoryInfo** out, size_t count) {
    for (const OrtEpDevice* device : kDevices(it, count)) *out++ = &device->memory;
  });
  api.define<device_slot>([](const OrtSession* it, const OrtEpDevice** out, size_t count) {
    std::ranges::copy(kDevices(it, count), out);
  });
}

thread_local int current_gpu = 0;

}  // namespace

void define_devices(Table& api) {
  using enum Slot;
  define_listing(api);
  define_properties(api);
  define_choices(api);
  define_placement<&Session::inputs, SessionGetMemoryInfoForInputs, SessionGetEpDeviceForInputs>(
      api);
  define_placement<&Session::outputs, SessionGetMemoryInfoForOutputs, SessionGetEpDeviceForOutputs>(
      api);
  api.define<SetCurrentGpuDeviceId>([](int index) {
    require_cuda({{"device_id", std::to_string(index)}});
    current_gpu = index;
  });
  api.define<GetCurrentGpuDeviceId>([](int* out) {
    require_cuda({});
    *out = current_gpu;
  });
}

}  // namespace subito::ort
