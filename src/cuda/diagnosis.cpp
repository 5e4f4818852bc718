#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os/system.h"
#include "cuda/backend.h"
#include "cuda/driver/library_search.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/vendor/library.h"

namespace subito::cuda {
namespace {

using State = Finding::State;

/// With no driver or no GPU, the libraries are judged as for a recent one.
struct Machine {
  int driver_version = 13000;
  int arch = 80;
};

Finding inspect_gpu(int index) {
  Finding finding{.name = fmt::format("GPU {}", index)};
  try {
    const Gpu& gpu = Gpu::get(index);
    finding.version = fmt::format("{}.{}", gpu.info().arch / 10, gpu.info().arch % 10);
    finding.details = fmt::format("{}, {} MiB{}", gpu.info().name, gpu.total_bytes() >> 20,
                                  gpu.info().shares_host_memory ? " shared with the host" : "");
  } catch (const Error& error) {
    finding.state = State::Blocking;
    finding.problem = error.what();
  }
  return finding;
}

Machine inspect_gpus(std::vector<Finding>& findings) {
  Machine machine{.driver_version = driver().version};
  bool first = true;
  for (int index = 0; index < std::max(Gpu::count(), 1); ++index) {
    const bool usable = findings.emplace_back(inspect_gpu(index)).state == State::Usable;
    if (usable && std::exchange(first, false)) machine.arch = Gpu::get(index).info().arch;
  }
  return machine;
}

/// Such as 91400 for 9.14.0, where `major` is 10000.
std::string dotted(size_t version, size_t major) {
  return fmt::format("{}.{}.{}", version / major, version % major / 100, version % 100);
}

template <class Number>
size_t ask_version(const SharedLibrary& library, const char* name) {
  Number (*version)() = nullptr;
  return library.find(name, version) ? version() : 0;
}

/// A library whose absence costs some speed.
Finding optional_library(const char* name, const std::optional<SharedLibrary>& library,
                         bool is_built_in, std::string_view package) {
  Finding finding{.name = name, .state = State::Optional};
  if (library) finding.path = library->real_path();
  if (!is_built_in && kIsWindows) {
    finding.problem = "this build for Windows cannot use it, so tuning cannot choose its kernels";
  } else if (!is_built_in) {
    finding.problem = "Subito was built without its headers, so tuning cannot choose its kernels";
    finding.remedy = "install Subito with pip, or build it with ./dev build";
  } else if (!library) {
    finding.searched = as_text(library_folders());
    finding.problem = "it was not found, so tuning cannot choose its kernels";
    finding.remedy = fmt::format("pip install {}", package);
  } else {
    finding.state = State::Usable;
  }
  return finding;
}

Finding inspect_cudnn(const Machine& machine) {
  const auto library = find_nvidia_library(library_file("cudnn", 9));
  Finding finding =
      optional_library("cuDNN", library, kHasCudnn,
                       machine.driver_version >= 13000 ? "nvidia-cudnn-cu13" : "nvidia-cudnn-cu12");
  if (library) {
    finding.version = dotted(ask_version<size_t>(*library, "cudnnGetVersion"), 10000);
  } else if (const auto old = find_nvidia_library(library_file("cudnn", 8))) {
    finding.version = dotted(ask_version<size_t>(*old, "cudnnGetVersion"), 1000);
    finding.path = old->real_path();
    finding.problem = "it is older than 9, so tuning cannot choose its kernels";
  }
  return finding;
}

Finding inspect_cublaslt(const Machine& machine) {
  const auto library = find_cublaslt(machine.driver_version);
  Finding finding =
      optional_library("cuBLASLt", library, kHasCublaslt,
                       machine.driver_version >= 13000 ? "nvidia-cublas" : "nvidia-cublas-cu12");
  if (library) finding.version = dotted(ask_version<size_t>(*library, "cublasLtGetVersion"), 10000);
  return finding;
}

Finding inspect_tensorrt() {
  Finding finding{.name = "TensorRT",
                  .state = State::Optional,
                  .problem =
                      "Subito has no TensorRT provider, whether TensorRT is installed or not. A "
                      "program that asks for it and then for CUDA runs on CUDA"};
  for (const int major : {11, 10, 8}) {
    const auto library = find_nvidia_library(library_file("nvinfer", major));
    if (!library) continue;
    finding.path = library->real_path();
    finding.version =
        dotted(ask_version<int32_t>(*library, "getInferLibVersion"), major > 8 ? 10000 : 1000);
    break;
  }
  return finding;
}

}  // namespace

std::vector<Finding> diagnose() {
  std::vector findings{inspect_driver()};
  const Machine machine = findings[0].state == State::Usable ? inspect_gpus(findings) : Machine{};
  findings.insert(findings.end(),
                  {inspect_nvrtc(machine.arch, machine.driver_version), inspect_cudnn(machine),
                   inspect_cublaslt(machine), inspect_tensorrt()});
  return findings;
}

}  // namespace subito::cuda
