#include "cuda/libraries/library.h"

#include "cuda/compiler.h"

namespace subito::cuda {

std::optional<SharedLibrary> find_nvidia_library(const std::string& file) {
  std::vector<std::filesystem::path> folders = search_folders();
  for (const char* name : {"libnvrtc.so.12", "libnvrtc.so.13"}) {
    const std::optional<SharedLibrary> nvrtc = SharedLibrary::open(name);
    if (!nvrtc) continue;
    // Most of NVIDIA's wheels have a folder of their own.
    const std::filesystem::path beside = nvrtc->path().parent_path();
    folders.insert(folders.begin() + 1,
                   {beside, beside / "../../cudnn/lib", beside / "../../cublas/lib"});
  }
  for (const std::filesystem::path& folder : folders) {
    if (auto library = SharedLibrary::open(folder / file)) return library;
  }
  return std::nullopt;
}

}  // namespace subito::cuda
