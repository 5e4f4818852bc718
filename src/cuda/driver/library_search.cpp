#include "cuda/driver/library_search.h"

#include "base/error.h"
#include "base/os/environment.h"
#include "base/os/mutex.h"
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

}  // namespace

void search_first(std::vector<fs::path> folders) {
  const std::scoped_lock lock(preferred().mutex);
  preferred().folders = std::move(folders);
}

std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders{""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const fs::path toolkit = environment_variable(variable);
    if (!toolkit.empty()) folders.push_back(toolkit / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders = search_folders();
  for (const char* name : {"libnvrtc.so.12", "libnvrtc.so.13"}) {
    const std::optional<SharedLibrary> nvrtc = SharedLibrary::open(name);
    if (!nvrtc) continue;
    // Most of NVIDIA's wheels have a folder of their own.
    const fs::path beside = nvrtc->path().parent_path();
    folders.insert(folders.begin() + 1,
                   {beside, beside / "../../cudnn/lib", beside / "../../cublas/lib"});
  }
  const std::scoped_lock lock(preferred().mutex);
  folders.insert(folders.begin(), preferred().folders.begin(), preferred().folders.end());
  return folders;
}

std::vector<std::string> as_text(const std::vector<fs::path>& folders) {
  std::vector<std::string> texts;
  texts.reserve(folders.size());
  for (const fs::path& folder : folders) {
    texts.push_back(folder.empty() ? kLoaderPath : folder.lexically_normal().string());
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
      driver_version >= 13000 ? find_nvidia_library("libcublasLt.so.13") : std::nullopt;
  return library ? library : find_nvidia_library("libcublasLt.so.12");
}

void require(const Finding& finding) {
  if (finding.state == Finding::State::Usable) return;
  const std::string places =
      finding.searched.empty() ? "" : fmt::format(" (searched: {})", join(finding.searched, ", "));
  fail(ErrorCode::DeviceUnavailable, "CUDA is not usable: {}{}. To mend it: {}", finding.problem,
       places, finding.remedy);
}

}  // namespace subito::cuda
