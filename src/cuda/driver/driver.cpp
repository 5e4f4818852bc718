#include "cuda/driver/driver.h"

#include <tuple>

#include "base/error.h"
#include "base/os/environment.h"
#include "base/os/paths.h"
#include "base/os/shared_library.h"
#include "base/os/system.h"
#include "base/text.h"
#include "cuda/driver/library_search.h"

namespace subito::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestDriver = 12000;
constexpr const char* kDriverFile = kIsWindows ? "nvcuda.dll" : "libcuda.so.1";
constexpr const char* kContainerRemedy = "docker run --gpus all ...";

std::string describe(const Driver& api, CUresult result) {
  const char* name = "an unknown error";
  const char* text = "";
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &text);
  return fmt::format("{} ({})", name != nullptr ? name : "an unknown error",
                     text != nullptr ? text : "no description");
}

std::string driver_installation() {
  if (kIsWindows) return "install the driver from nvidia.com/drivers, or with the NVIDIA app";
  if (is_jetson()) return "sudo apt install nvidia-jetpack, of JetPack 6 or later";
  std::error_code ignored;
  return fs::exists("/usr/bin/ubuntu-drivers", ignored) ? "sudo ubuntu-drivers install"
                                                        : "sudo apt install nvidia-driver";
}

std::string gpu_activation() {
  if (kIsWindows) return "enable the GPU in Device Manager, or install its driver again";
  if (in_container()) return kContainerRemedy;
  return is_jetson() ? "sudo usermod -aG video,render $USER" : "sudo modprobe nvidia nvidia-uvm";
}

/// Why `cuInit` failed, and the remedy.
std::pair<std::string, std::string> explain_start(const Driver& api, CUresult result) {
  const std::string report = "the driver reports " + describe(api, result);
  if (!kIsWindows && result == CUDA_ERROR_STUB_LIBRARY) {
    return {"libcuda.so.1 is the toolkit's stub, which is only for linking",
            R"sh(export LD_LIBRARY_PATH=$(echo "$LD_LIBRARY_PATH" | sed 's|[^:]*stubs/*:*||g'))sh"};
  }
  if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) {
    return {report + ", as after an upgrade of the driver",
            kIsWindows ? "restart Windows" : "sudo reboot"};
  }
  if (has_environment_variable("CUDA_VISIBLE_DEVICES")) {
    return {fmt::format("{}, and CUDA_VISIBLE_DEVICES is {}", report,
                        quote(environment_variable("CUDA_VISIBLE_DEVICES"))),
            kIsWindows ? "set CUDA_VISIBLE_DEVICES=" : "unset CUDA_VISIBLE_DEVICES"};
  }
  return {report, gpu_activation()};
}

/// What `cuInit` would find, by the management library, which a forked child does not suffer from.
CUresult foresee_start() {
  const std::string visible = environment_variable("CUDA_VISIBLE_DEVICES");
  if (has_environment_variable("CUDA_VISIBLE_DEVICES") && (visible.empty() || visible[0] == '-')) {
    return CUDA_ERROR_NO_DEVICE;
  }
  if (is_jetson()) return CUDA_SUCCESS;  // Its GPU is built in, and may be unknown to that library.
  const std::optional<SharedLibrary> nvml =
      SharedLibrary::open(kIsWindows ? "nvml.dll" : "libnvidia-ml.so.1");
  int (*start)() = nullptr;
  int (*count_gpus)(unsigned*) = nullptr;
  int (*stop)() = nullptr;
  if (!nvml || !nvml->find("nvmlInit_v2", start) ||
      !nvml->find("nvmlDeviceGetCount_v2", count_gpus) || !nvml->find("nvmlShutdown", stop)) {
    return CUDA_SUCCESS;
  }
  unsigned count = 0;
  if (start() == 0) {
    count_gpus(&count);
    stop();
  }
  return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/// Fills in `api`, if the driver is usable.
Finding open_driver(Driver& api, bool starts = true) {
  Finding finding{.name = "driver", .state = Finding::State::Blocking};
  const std::optional<SharedLibrary> library = SharedLibrary::open(kDriverFile);
  if (!library) {
    finding.searched = {kLoaderPath};
    finding.problem =
        fmt::format("the NVIDIA driver ({}), version 525 or later, was not found", kDriverFile);
    finding.remedy = in_container() ? kContainerRemedy : driver_installation();
    return finding;
  }
  bool complete = true;
#define SUBITO_TEXT(name) #name
#define SUBITO_LOAD(name) complete &= library->find(SUBITO_TEXT(name), api.name);
  SUBITO_DRIVER_FUNCTIONS(SUBITO_LOAD)
#undef SUBITO_LOAD
#undef SUBITO_TEXT
  library->find("cuGraphAddDependencies_v2", api.cuGraphAddDependencies_v2);
  if (api.cuDriverGetVersion != nullptr) api.cuDriverGetVersion(&api.version);
  // The file that the link leads to is named for the driver's own version.
  finding.path = library->real_path();
  finding.version = fmt::format("CUDA {}.{}", api.version / 1000, api.version % 1000 / 10);
  const CUresult result = !complete ? CUDA_SUCCESS : starts ? api.cuInit(0) : foresee_start();
  if (result != CUDA_SUCCESS) {
    std::tie(finding.problem, finding.remedy) = explain_start(api, result);
  } else if (api.version < kOldestDriver || !complete) {
    finding.problem = fmt::format("{} supports {}, and Subito needs CUDA 12.0, of driver 525",
                                  to_utf8(finding.path), finding.version);
    finding.remedy = driver_installation();
  } else {
    finding.state = Finding::State::Usable;
  }
  return finding;
}

/// What the user can do about it, for the failures that last as long as the process.
const char* consequence(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
      return ". This process cannot use the GPU again, so restart it. Any of its kernels may be "
             "the cause, as may bound memory that is too small or already freed";
    case CUDA_ERROR_NOT_INITIALIZED:
      return ". A forked child cannot use CUDA once its parent has; start it with spawn";
    default: return "";
  }
}

}  // namespace

const Driver& driver() {
  static const Driver api = [] {
    Driver opened;
    require(open_driver(opened));
    return opened;
  }();
  return api;
}

Finding inspect_driver() {
  Driver unused;
  return open_driver(unused);
}

int peek_at_driver() {
  static const int kVersion = [] {
    Driver opened;
    require(open_driver(opened, /*starts=*/false));
    return opened.version;
  }();
  return kVersion;
}

void fail_driver_call(CUresult result, const char* call) {
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::OutOfMemory : ErrorCode::DeviceFailure,
       "the GPU's driver failed in {}: {}{}", call, describe(driver(), result),
       consequence(result));
}

}  // namespace subito::cuda
