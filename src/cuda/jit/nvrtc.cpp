#include "cuda/jit/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/os/shared_library.h"
#include "base/os/system.h"
#include "base/text.h"
#include "cuda/driver/library_search.h"

namespace subito::cuda {

// clang-format off
#define SUBITO_NVRTC_FUNCTIONS(X)                                                                  \
  X(nvrtcVersion) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs) X(nvrtcCreateProgram)     \
  X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog)    \
  X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX) X(nvrtcGetErrorString)
// clang-format on

struct Nvrtc::Library {
#define SUBITO_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SUBITO_NVRTC_FUNCTIONS(SUBITO_DECLARE)
#undef SUBITO_DECLARE
  int major = 0;
  int minor = 0;
  std::vector<int> archs;
  std::filesystem::path path;
};

namespace {

namespace fs = std::filesystem;

struct EmbeddedFile {
  const char* name;
  const char* text;
};
constexpr EmbeddedFile kDeviceFiles[] = {
#include "device_files.inc"
};

std::unique_ptr<Nvrtc::Library> open_nvrtc(const fs::path& file) {
  const std::optional<SharedLibrary> library = SharedLibrary::open(file);
  if (!library) return nullptr;
  auto api = std::make_unique<Nvrtc::Library>();
  bool complete = true;
#define SUBITO_LOAD(name) complete &= library->find(#name, api->name);
  SUBITO_NVRTC_FUNCTIONS(SUBITO_LOAD)
#undef SUBITO_LOAD
  if (!complete) return nullptr;
  api->path = library->real_path();
  api->nvrtcVersion(&api->major, &api->minor);
  int count = 0;
  api->nvrtcGetNumSupportedArchs(&count);
  api->archs.resize(static_cast<size_t>(count));
  api->nvrtcGetSupportedArchs(api->archs.data());
  // NVRTC opens this by its bare name, which the loader may not find.
  SharedLibrary::open(library->path().replace_filename(
      kIsWindows ? fmt::format("nvrtc-builtins64_{}{}.dll", api->major, api->minor)
                 : fmt::format("libnvrtc-builtins.so.{}.{}", api->major, api->minor)));
  return api;
}

const Nvrtc::Library* find_nvrtc(int major) {
  static auto* const opened = new std::map<int, std::unique_ptr<Nvrtc::Library>>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Nvrtc::Library>& library = (*opened)[major];
  for (const fs::path& folder : search_folders()) {
    if (!library) library = open_nvrtc(folder / library_file("nvrtc", major));
  }
  return library.get();
}

/// CUDA 13 needs its own driver, and has dropped the cards before sm_75.
bool thirteen_fits(int arch, int driver_version) { return driver_version >= 13000 && arch >= 75; }

const Nvrtc::Library* choose_nvrtc(int arch, int driver_version) {
  const Nvrtc::Library* library = thirteen_fits(arch, driver_version) ? find_nvrtc(13) : nullptr;
  return library != nullptr ? library : find_nvrtc(12);
}

const std::string& device_files_fingerprint() {
  static const auto* const text = new std::string(
      fingerprint(join(kDeviceFiles, "", [](EmbeddedFile file) { return file.text; })));
  return *text;
}

}  // namespace

Finding inspect_nvrtc(int arch, int driver_version) {
  if (const Nvrtc::Library* library = choose_nvrtc(arch, driver_version)) {
    return {.name = "NVRTC",
            .version = fmt::format("{}.{}", library->major, library->minor),
            .path = library->path};
  }
  const bool thirteen = thirteen_fits(arch, driver_version);
  return {
      .name = "NVRTC",
      .state = Finding::State::Blocking,
      .searched = as_text(search_folders()),
      .problem = thirteen ? fmt::format("{} and {} were not found", library_file("nvrtc", 13),
                                        library_file("nvrtc", 12))
                          : library_file("nvrtc", 12) + " was not found",
      .remedy = thirteen ? "pip install nvidia-cuda-nvrtc" : "pip install nvidia-cuda-nvrtc-cu12"};
}

Nvrtc::Nvrtc(int arch, int driver_version, bool portable)
    : library_(choose_nvrtc(arch, driver_version)) {
  if (library_ == nullptr) require(inspect_nvrtc(arch, driver_version));
  int target = 0;
  for (const int known : library_->archs) target = known <= arch ? std::max(target, known) : target;
  makes_ptx_ = portable || target != arch;
  options_ = {"--std=c++20", "--device-as-default-execution-space", "--disable-warnings",
              fmt::format("--gpu-architecture={}_{}{}", makes_ptx_ ? "compute" : "sm", target,
                          arch == 90 ? "a" : "")};
  // Leaves out the declarations of textures and the device runtime, which take time to parse.
  if (library_->major > 12 || library_->minor >= 4) options_.emplace_back("--minimal");
  // From 12.9 NVRTC would keep a second copy of each kernel in the driver's cache.
  if (library_->major > 12 || library_->minor >= 9) options_.emplace_back("--no-cache");
  identity_ = fmt::format("nvrtc {}.{} {} {}", library_->major, library_->minor,
                          join(options_, " "), device_files_fingerprint());
}

std::string Nvrtc::compile(const std::string& source) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : kDeviceFiles) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  std::vector<const char*> options;
  options.reserve(options_.size());
  for (const std::string& option : options_) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult result =
      library_->nvrtcCreateProgram(&program, source.c_str(), "kernel.cu",
                                   static_cast<int>(names.size()), texts.data(), names.data());
  const std::unique_ptr<nvrtcProgram, decltype(library_->nvrtcDestroyProgram)> owner(
      &program, library_->nvrtcDestroyProgram);
  if (result == NVRTC_SUCCESS) {
    result =
        library_->nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  }
  const auto fetch = [&](auto size_of, auto get) {
    size_t size = 0;
    size_of(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  if (result != NVRTC_SUCCESS) {
    fail(ErrorCode::Internal, "NVRTC could not compile a kernel: {}\n{}\n{}",
         library_->nvrtcGetErrorString(result),
         fetch(library_->nvrtcGetProgramLogSize, library_->nvrtcGetProgramLog).c_str(), source);
  }
  return makes_ptx_ ? fetch(library_->nvrtcGetPTXSize, library_->nvrtcGetPTX)
                    : fetch(library_->nvrtcGetCUBINSize, library_->nvrtcGetCUBIN);
}

}  // namespace subito::cuda
