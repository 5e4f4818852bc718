#include "cuda/driver/library_search.h"

#include <sstream>

#include "base/error.h"
#include "base/os/environment.h"
#include "base/os/mutex.h"
#include "base/os/paths.h"
#include "base/os/system.h"
#include "base/text.h"

namespace subito::cuda {

namespace fs = std::filesystem;

namespace {

struct Preferred {
  Mutex mutex;
  std::vector<fs::path> folders;
};

Preferred& preferred() {
  static auto* const kPreferred = new Preferred;  // The tuner may ask while the process ends.
  return *kPreferred;
}

void add_linux_folders(std::vector<fs::path>& folders) {
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const fs::path toolkit = environment_variable(variable);
    if (!toolkit.empty()) folders.push_back(toolkit / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
}

/// The site-packages folder, if this code came in our wheel.
fs::path site_packages() {
  const fs::path folder = SharedLibrary::own_path().parent_path();
  std::error_code ignored;
  for (const fs::path& package : {folder, folder.parent_path()}) {
    if (fs::exists(package / "_core.pyi", ignored)) return package.parent_path();
  }
  return {};
}

void add_windows_folders(std::vector<fs::path>& folders) {
  // A relative folder would depend on the current one, where anybody may have left a library.
  const auto add = [&](const fs::path& folder) {
    if (folder.is_absolute()) folders.push_back(folder);
  };
  if (const fs::path site = site_packages(); !site.empty()) {
    for (const char* wheel : {"nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin", "nvidia/cudnn/bin",
                              "nvidia/cublas/bin", "torch/lib"}) {
      add(site / wheel);
    }
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const fs::path toolkit = path_from_utf8(environment_variable(variable));
    add(toolkit / "bin" / "x64");  // From CUDA 13.
    add(toolkit / "bin");
  }
  std::istringstream list(environment_variable("PATH"));
  for (std::string entry; std::getline(list, entry, kPathListSeparator);)
    add(path_from_utf8(entry));
}

}  // namespace

std::string library_file(std::string_view name, int major) {
  if (!kIsWindows) return fmt::format("lib{}.so.{}", name, major);
  if (name == "nvrtc") return fmt::format("nvrtc64_{}0_0.dll", major);
  if (name == "nvinfer") return major > 8 ? fmt::format("nvinfer_{}.dll", major) : "nvinfer.dll";
  return fmt::format("{}64_{}.dll", name, major);
}

void search_first(std::vector<fs::path> folders) {
  const std::scoped_lock lock(preferred().mutex);
  preferred().folders = std::move(folders);
}

std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders{""};
  (kIsWindows ? add_windows_folders : add_linux_folders)(folders);
  return folders;
}

std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders = search_folders();
  constexpr const char* kInWheel = kIsWindows ? "bin" : "lib";
  for (const int major : {12, 13}) {
    const std::optional<SharedLibrary> nvrtc = SharedLibrary::open(library_file("nvrtc", major));
    if (!nvrtc) continue;
    // Most of NVIDIA's wheels have a folder of their own.
    const fs::path beside = nvrtc->path().parent_path();
    folders.insert(folders.begin() + 1,
                   {beside, beside / "../../cudnn" / kInWheel, beside / "../../cublas" / kInWheel});
  }
  const std::scoped_lock lock(preferred().mutex);
  folders.insert(folders.begin(), preferred().folders.begin(), preferred().folders.end());
  return folders;
}

std::vector<std::string> as_text(const std::vector<fs::path>& folders) {
  std::vector<std::string> texts;
  texts.reserve(folders.size());
  for (const fs::path& folder : folders) {
    texts.push_back(folder.empty() ? kLoaderPath : to_utf8(folder.lexically_normal()));
  }
  return texts;
}

std::optional<SharedLibrary> find_nvidia_library(const std::string& file) {
  if (auto loaded = SharedLibrary::if_loaded(file)) return loaded;
  for (const fs::path& folder : library_folders()) {
    if (auto library = SharedLibrary::open(folder / file)) return library;
  }
  return std::nullopt;
}

std::optional<SharedLibrary> find_cublaslt(int driver_version) {
  // CUDA 13's needs its own driver.
  const auto library =
      driver_version >= 13000 ? find_nvidia_library(library_file("cublasLt", 13)) : std::nullopt;
  return library ? library : find_nvidia_library(library_file("cublasLt", 12));
}

void require(const Finding& finding) {
  if (finding.state == Finding::State::Usable) return;
  const std::string places =
      finding.searched.empty() ? "" : fmt::format(" (searched: {})", join(finding.searched, ", "));
  fail(ErrorCode::DeviceUnavailable, "CUDA is not usable: {}{}. To mend it: {}", finding.problem,
       places, finding.remedy);
}

}  // namespace subito::cuda
